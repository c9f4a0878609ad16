package project

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	root   = "../.."
	module = "github.com/go-corosync/corosync"
)

// tree returns the content of the project's files that have the suffix.
func tree(t *testing.T, suffix string) map[string]string {
	files := map[string]string{}
	top := os.DirFS(root)
	require.NoError(t, fs.WalkDir(top, ".", func(name string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.Name() == ".git" && d.IsDir():
			return fs.SkipDir
		case d.Name() == ".git", !d.Type().IsRegular(), !strings.HasSuffix(name, suffix):
			return nil
		}
		content, err := fs.ReadFile(top, name)
		files[name] = string(content)
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

func goBlocks(page string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(page, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

// The README's program is compiled and run by the tests of installation.
func TestAllCodeInTheDocsIsAnExcerptOfCodeThatIsCompiled(t *testing.T) {
	var sources []string
	for _, source := range tree(t, ".go") {
		sources = append(sources, squeeze(source))
	}
	checked := 0
	for name, page := range tree(t, ".md") {
		blocks := goBlocks(page)
		if name == "README.md" {
			blocks = blocks[1:]
		}
		for _, block := range blocks {
			checked++
			found := slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, squeeze(block)) })
			assert.True(t, found, "%s has code that no Go file has:\n%s", name, block)
		}
	}
	assert.Positive(t, checked)
}

func TestLinksLeadSomewhereAndTheREADMEListsEveryPage(t *testing.T) {
	pages := tree(t, ".md")
	for name, page := range pages {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]+)(#[\w-]+)?\)`).FindAllStringSubmatch(page, -1) {
			assert.FileExists(t, path.Join(root, path.Dir(name), link[1]), "a link in %s", name)
		}
		if path.Dir(name) == "docs" {
			assert.Contains(t, pages["README.md"], "("+name+")")
		}
	}
}
