package config

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
)

// PipOptions returns the options that pip_config_file gives `pip install`, by their long names such as index-url.
func (p *Project) PipOptions() (map[string]string, error) {
	if p.PipConfigFile == "" {
		return nil, nil
	}
	options, err := readPipConfig(p.PipConfigFile)
	if err != nil {
		return nil, fmt.Errorf("pip_config_file: %s: %w", p.PipConfigFile, err)
	}
	return options, nil
}

var pipOption = regexp.MustCompile(`^(?:--)?([\w-]+)\s*[=:]\s*(.*)$`)

// readPipConfig follows Python's configparser, in which a line continues a value only if it is indented
// further than the option's name. gopkg.in/ini.v1 joins all indented lines, and could so swallow index-url.
func readPipConfig(path string) (map[string]string, error) {
	text, err := ReadText(path)
	if err != nil {
		return nil, err
	}
	sections := map[string]map[string]string{}
	var section map[string]string
	name, nameIndent := "", 0
	for number, whole := range strings.Split(text, "\n") {
		line, indent := strings.TrimSpace(envComment.ReplaceAllString(whole, "")), len(whole)-len(strings.TrimLeft(whole, " \t"))
		switch option := pipOption.FindStringSubmatch(line); {
		case line == "" || line[0] == '#' || line[0] == ';':
		case name != "" && indent > nameIndent:
			section[name] = strings.TrimSpace(section[name] + " " + line)
		case line[0] == '[' && strings.HasSuffix(line, "]") && sections[line] == nil:
			section, name = map[string]string{}, ""
			sections[line] = section
		case option != nil && section != nil:
			name, nameIndent = strings.ReplaceAll(strings.ToLower(option[1]), "_", "-"), indent
			section[name] = option[2]
		default:
			// The line is not shown, since it may hold a password.
			return nil, fmt.Errorf("line %d must be a new [section], or name = value under one", number+1)
		}
	}
	options := map[string]string{}
	for _, header := range []string{"[DEFAULT]", "[global]", "[install]"} {
		maps.Copy(options, sections[header])
	}
	if len(options) == 0 {
		return nil, errors.New("it has no option under [global] or [install], so packages would come from the default index")
	}
	return options, nil
}
