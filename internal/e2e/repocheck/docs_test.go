package repocheck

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
	root   = "../../.."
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

// anchors returns the names by which links reach a page's headings.
func anchors(page string) (names []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(page, -1) {
		name := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		names = append(names, strings.ReplaceAll(name, " ", "-"))
	}
	return names
}

func TestLinksLeadSomewhereAndTheREADMEListsEveryPage(t *testing.T) {
	pages := tree(t, ".md")
	for name, page := range pages {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(page, -1) {
			target := name
			if link[1] != "" {
				target = path.Join(path.Dir(name), link[1])
			}
			assert.FileExists(t, path.Join(root, target), "a link in %s", name)
			if link[2] != "" {
				assert.Contains(t, anchors(pages[target]), link[2], "a link in %s to %s", name, target)
			}
		}
		if path.Dir(name) == "docs" {
			assert.Contains(t, pages["README.md"], "("+name+")")
		}
	}
}

// A user searches the page for the text of an error.
func TestTheErrorTextsInTheManualAreTheLibrarys(t *testing.T) {
	var library strings.Builder
	for name, source := range tree(t, ".go") {
		if slices.Contains(layers, path.Dir(name)) && !strings.HasSuffix(name, "_test.go") {
			library.WriteString(source)
		}
	}
	_, table, _ := strings.Cut(tree(t, "errors.md")["docs/errors.md"], "## By text")
	table, _, _ = strings.Cut(table, "\n## ")
	rows := regexp.MustCompile(`(?m)^\| (.*?) \|`).FindAllStringSubmatch(table, -1)
	require.Greater(t, len(rows), 1)
	for _, row := range rows[1:] {
		for text := range strings.SplitSeq(row[1], "…") {
			found := strings.Contains(library.String(), strings.TrimSpace(text))
			assert.True(t, found, "no error says %q", text)
		}
	}
}
