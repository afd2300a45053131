package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

var (
	errDeclined = errors.New("declined; nothing was changed")
	errNoAnswer = errors.New("no answer was given")
)

// ask returns the user's answer, without its line ending.
func (a *app) ask(question string) (string, error) {
	a.print(printable(question) + ": ")
	line, err := a.answers.ReadString('\n')
	if _, echoed := terminalOf(a.In); !echoed || err != nil {
		a.print("\n")
	}
	if err != nil && line == "" {
		return "", errNoAnswer
	}
	return strings.TrimRight(line, "\r\n"), nil
}

// fill asks for a value that no flag gave. With --force it takes the preset.
// Questions come in patronictl's order, since scripts pipe answers in.
func (a *app) fill(value *string, question, preset string) error {
	if *value == "" && !a.force {
		answer, err := a.ask(question + " [" + preset + "]")
		if err != nil {
			return fmt.Errorf("%w; use --force to run without questions", err)
		}
		*value = strings.TrimSpace(answer)
	}
	*value = cmp.Or(*value, preset)
	return nil
}

// confirm returns errDeclined unless the user agrees, or gave --force.
func (a *app) confirm(format string, args ...any) error {
	for !a.force {
		answer, err := a.ask(fmt.Sprintf(format, args...) + " [y/N]")
		if err != nil {
			return fmt.Errorf("%w; use --force to run without questions", err)
		}
		switch strings.ToLower(strings.TrimSpace(answer)) {
		case "y", "yes":
			return nil
		case "", "n", "no":
			return errDeclined
		}
	}
	return nil
}

// demand has the user type a phrase. No flag skips it.
func (a *app) demand(question, phrase string) error {
	answer, err := a.ask(question)
	if err == nil && strings.TrimSpace(answer) != phrase {
		err = fmt.Errorf("the answer was not %q", phrase)
	}
	if err != nil {
		return fmt.Errorf("%w; nothing was changed", err)
	}
	return nil
}

func (a *app) askPassword() (string, error) {
	fd, isTerminal := terminalOf(a.In)
	if !isTerminal {
		return a.ask("Password")
	}
	a.print("Password: ")
	defer a.print("\n")
	password, err := term.ReadPassword(fd)
	return string(password), err
}

func terminalOf(stream any) (fd int, isTerminal bool) {
	file, isFile := stream.(*os.File)
	if !isFile {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}

// readFile reads standard input for "-".
func (a *app) readFile(path string, limit int) ([]byte, error) {
	var source io.Reader = a.answers
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		source = file
	}
	text, err := io.ReadAll(io.LimitReader(source, int64(limit)+1))
	if len(text) > limit {
		err = errors.Join(err, fmt.Errorf("%s is larger than the limit of %d MiB; check that it is the right file", path, limit/mebibyte))
	}
	return text, err
}
