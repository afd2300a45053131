package config

import (
	"cmp"
	"strings"
)

const slotTypes = "physical logical"

func isSlotName(name string) bool {
	return name != "" && len(name) <= longestName && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789_") == ""
}

func (r *reader) slotName(at *node, name string) string {
	if !isSlotName(name) {
		r.fail(at, "%q cannot name a slot; use 1 to 63 lower-case letters, digits and underscores", name)
	}
	return name
}

func (r *reader) slot(n *node) Slot {
	return Slot{
		Name: r.text(n.get("name"), ""), Type: strings.ToLower(r.text(n.get("type"), "")),
		Database: r.text(n.get("database"), ""), Plugin: r.text(n.get("plugin"), ""),
	}
}

// permanentSlots reads the slots of a whole dynamic configuration. A null entry is a physical slot.
func (r *reader) permanentSlots(dynamic *node) []Slot {
	section := r.section(cmp.Or(dynamic.get("permanent_replication_slots"), dynamic.get("permanent_slots"), dynamic.get("slots")))
	if section == nil {
		return nil
	}
	kind := "primary"
	if new(reader).remote(dynamic.get("standby_cluster")).On {
		kind = "standby"
	}
	var slots []Slot
	for _, name := range section.allKeys() {
		n := r.section(section.get(name))
		slot := r.slot(n)
		slot.Name = name
		if slot.Type == "" && (slot.Database != "" || slot.Plugin != "") {
			slot.Type = "logical"
		}
		slot.Type = cmp.Or(slot.Type, "physical")
		switch wantedIn := r.choice(n.get("cluster_type"), "", "primary", "standby"); {
		case !isSlotName(name):
			r.discard(section.fields[name], "cannot name a slot; use 1 to 63 lower-case letters, digits and underscores")
		case !listed(slotTypes, slot.Type):
			r.discard(n.get("type"), "%q is not a type of slot; use physical or logical", slot.Type)
		case slot.Type == "logical" && (slot.Database == "" || slot.Plugin == ""):
			r.discard(n, "a logical slot needs both database and plugin")
		case cmp.Or(wantedIn, kind) == kind && (slot.Type == "physical" || kind == "primary"):
			slots = append(slots, slot)
		}
	}
	return slots
}

func (r *reader) ignoredSlots(n *node) []Slot {
	if n == nil {
		return nil
	}
	if n.items == nil {
		r.fail(n, "must be a list of entries such as `- {name: my_slot}`")
	}
	var slots []Slot
	for _, item := range n.items {
		if item.null() {
			continue
		}
		if slot := r.slot(r.section(item)); slot.Type == "" || listed(slotTypes, slot.Type) {
			slots = append(slots, slot)
		} else {
			r.discard(item.get("type"), "%q is not a type of slot; use physical or logical", slot.Type)
		}
	}
	return slots
}
