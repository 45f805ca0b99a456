package config

import (
	"strings"
	"testing"
)

func TestAutoRestore(t *testing.T) {
	read := func(value string) (Settings, error) {
		return ReadSettings(func(name string) string { return map[string]string{"CAIRN_AUTO_RESTORE": value}[name] })
	}
	for value, want := range map[string]Integrity{
		"":                {},
		"damage":          {RestoreOnDamage: true},
		"Failure":         {RestoreOnFailure: true},
		"failure, damage": {RestoreOnDamage: true, RestoreOnFailure: true},
	} {
		if settings, err := read(value); err != nil || settings.Integrity != want {
			t.Errorf("%q gives %+v, %v", value, settings.Integrity, err)
		}
	}
	if _, err := read("true"); err == nil || !strings.Contains(err.Error(), "CAIRN_AUTO_RESTORE: must be damage, failure") {
		t.Errorf("error = %v, want the choices", err)
	}
}
