package manualtest

import (
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var (
	fencePattern   = regexp.MustCompile("(?ms)^```.*?^```")
	linkPattern    = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	headingPattern = regexp.MustCompile(`(?m)^#+ (.*)`)
)

func (text Text) prose() Text { return Text(fencePattern.ReplaceAllString(string(text), "")) }

// anchors are made from the headings as GitHub makes them.
func (text Text) anchors() (anchors []string) {
	dropped := regexp.MustCompile(`[^\w -]`)
	for _, heading := range text.prose().Find(headingPattern) {
		anchors = append(anchors, strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(heading), ""), " ", "-"))
	}
	return anchors
}

func filesEndingIn(t *testing.T, ending string) (files []string) {
	err := fs.WalkDir(os.DirFS(Root(t)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		if strings.HasSuffix(name, ending) {
			files = append(files, name)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestEveryLinkInTheManualResolves(t *testing.T) {
	for _, page := range filesEndingIn(t, ".md") {
		for _, link := range Read(t, page).prose().Find(linkPattern) {
			if strings.Contains(link, "://") {
				continue
			}
			target := page
			file, anchor, _ := strings.Cut(link, "#")
			if file != "" {
				target = path.Join(path.Dir(page), file)
			}
			if _, err := os.Stat(filepath.Join(Root(t), target)); err != nil {
				t.Errorf("%s links to %s, which does not exist", page, link)
			} else if anchor != "" && !slices.Contains(Read(t, target).anchors(), anchor) {
				t.Errorf("%s links to %s, but there is no such heading", page, link)
			}
		}
	}
}

func TestTheReadmeListsEveryPageOfTheManual(t *testing.T) {
	var listed []string
	for _, row := range Read(t, "README.md").Rows(t, "Page") {
		listed = append(listed, row[0].Find(linkPattern)...)
	}
	Same(t, "page", listed, Pages(t)[1:])
}

// programTexts returns the string literals of the shipped code, with those that are added together joined.
func programTexts(t *testing.T) (texts []string) {
	notShipped := regexp.MustCompile(`_test\.go$|^e2e/|^ha/sim/`)
	for _, file := range slices.DeleteFunc(filesEndingIn(t, ".go"), notShipped.MatchString) {
		source := []byte(Read(t, file))
		var s scanner.Scanner
		s.Init(token.NewFileSet().AddFile(file, -1, len(source)), source, nil, 0)
		var last [2]token.Token
		for _, kind, literal := s.Scan(); kind != token.EOF; _, kind, literal = s.Scan() {
			if text, err := strconv.Unquote(literal); kind == token.STRING && err == nil {
				if last == [2]token.Token{token.STRING, token.ADD} {
					texts[len(texts)-1] += text
				} else {
					texts = append(texts, text)
				}
			}
			last = [2]token.Token{last[1], kind}
		}
	}
	return texts
}

func TestTheManualQuotesMessagesThatExist(t *testing.T) {
	program := regexp.MustCompile(`%(\[\d\])?[a-z]`).ReplaceAllString(strings.Join(programTexts(t), "\n"), "…")
	page := Read(t, "docs/operations.md")
	// A symptom's other code, such as a key or a command, is in the program too.
	for _, message := range slices.Concat(page.Names(t, "Message"), page.Names(t, "Symptom")) {
		if !strings.Contains(program, message) {
			t.Errorf("the program never says %q", message)
		}
	}
}
