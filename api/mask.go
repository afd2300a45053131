package api

import (
	"bytes"
	"encoding/json"
	"regexp"
)

// mask stands for a value that an unauthenticated caller may not see.
const mask = "[hidden: needs a credential]"

const secretWord = `(pass(word|wd|phrase)?|pwd|secret|token|key|credential)s?`

var (
	secretKey = regexp.MustCompile(`(?i)` + secretWord + `$|secret|passphrase_command$|^auth$`)
	// secretText finds NAME=value, --option value, user:password in a URL or for curl, and the like.
	secretText = regexp.MustCompile(`(?i)` + secretWord + `[\w-]*['"]?\s*[=:]|-[\w-]*` + secretWord + `[\w-]*\s|` +
		`://[^/@\s]*:\S*@|\s(-u|--user)[\s=]*\S+[:,%]\S|\bpass:|sshpass|authorization|bearer\s`)
)

// maskSecrets hides the whole of each value that looks as if it held a secret, in valid JSON.
func maskSecrets(text []byte) (masked []byte, changed bool) {
	var hide func(key string, value any) any
	hide = func(key string, value any) any {
		switch value := value.(type) {
		case nil, bool:
		case map[string]any:
			for name, inner := range value {
				value[name] = hide(name, inner)
			}
		case []any:
			for i, inner := range value {
				value[i] = hide(key, inner)
			}
		default:
			if text, _ := value.(string); key != "pgpass" && secretKey.MatchString(key) || secretText.MatchString(text) {
				changed = true
				return mask
			}
		}
		return value
	}
	var document any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&document)
	masked, _ = json.Marshal(hide("", document)) // what was decoded can be encoded
	return masked, changed
}
