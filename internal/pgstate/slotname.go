package pgstate

import (
	"fmt"
	"strings"
)

const maxIdentifierLength = 63

// SlotName returns the name of a member's replication slot, as Patroni spells it.
func SlotName(member string) string {
	var name strings.Builder
	for _, r := range strings.ToLower(member) {
		switch {
		case r >= 'a' && r <= 'z', r >= '0' && r <= '9', r == '_':
			name.WriteRune(r)
		case r == '-', r == '.':
			name.WriteByte('_')
		default:
			fmt.Fprintf(&name, "u%04d", r)
		}
	}
	return name.String()[:min(name.Len(), maxIdentifierLength)]
}
