package config

import (
	"errors"
	"fmt"
	"strings"

	"gopkg.in/ini.v1"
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

func readPipConfig(path string) (map[string]string, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	// These options give the dialect of Python's configparser, with which pip reads the file.
	file, err := ini.LoadSources(ini.LoadOptions{
		AllowPythonMultilineValues: true, IgnoreInlineComment: true, IgnoreContinuation: true, InsensitiveKeys: true,
	}, []byte(text))
	if err != nil {
		// The library's message quotes the line, which may hold a password.
		return nil, errors.New("every line must be a [section], a comment or name = value")
	}
	options := map[string]string{}
	for _, section := range []string{"global", "install"} {
		for _, key := range file.Section(section).Keys() {
			var lines []string
			for line := range strings.Lines(key.Value()) {
				if line = strings.TrimSpace(line); line != "" && line[0] != '#' && line[0] != ';' {
					lines = append(lines, line)
				}
			}
			options[strings.TrimPrefix(strings.ReplaceAll(key.Name(), "_", "-"), "--")] = strings.Join(lines, " ")
		}
	}
	if len(options) == 0 {
		return nil, errors.New("it has no option under [global] or [install], so packages would come from the default index")
	}
	return options, nil
}
