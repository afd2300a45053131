package postgres

import "testing"

func TestGeneratedSettingsDoNotSteerARestore(t *testing.T) {
	const added = "recovery_target_name = 'good'\n"
	ours := header + "restore_command = 'a standby''s'\n" + revisionParameter + " = 'X'\n"
	for content, want := range map[string]string{ours: "", ours + added: added, added: added} {
		if got := withoutGenerated(content); got != want {
			t.Errorf("of %q it kept %q, not %q", content, got, want)
		}
	}
}
