//go:build clients && linux

package manual

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/s1q/s1q/tests/harness"
)

const insideVariable = "S1Q_TEST_OWN_NETWORK"

var (
	lackingPattern = regexp.MustCompile(`^# Needs .*(GPU|weights)`)
	extraPattern   = regexp.MustCompile(`pip install \S*\[(\w+)\]`)
	servicePattern = regexp.MustCompile(`^s1q (serve|broker|worker|gateway) `)
	readyLines     = map[string]string{
		"serve": "the gateway is ready", "gateway": "the gateway is ready", "broker": "the broker is ready", "worker": "ready for jobs",
	}
)

// TestWalkThroughs runs each page's sh blocks as they are written. A text block after one is part
// of its output, in which "…" stands for anything.
func TestWalkThroughs(t *testing.T) {
	for _, page := range []string{"start", "browser", "tables", "tuning", "teams"} {
		t.Run(page, func(t *testing.T) {
			t.Parallel()
			text := read(harness.Path("docs", page+".md"))
			python := pythonFor(t, text)
			if os.Getenv(insideVariable) == "" {
				rerunOnOwnNetwork(t)
				return
			}
			raiseLoopback()
			follow(t, newReader(t, python), text)
		})
	}
}

// pythonFor returns an interpreter that has flit_core, and all that the extra needs which a page installs.
func pythonFor(t *testing.T, page string) string {
	extra := extraPattern.FindStringSubmatch(page)
	if extra == nil {
		return ""
	}
	variable := "S1Q_TEST_PYTHON_" + strings.ToUpper(extra[1])
	if os.Getenv(variable) == "" {
		t.Skip(variable, "is not set; make test-examples installs the packages and sets it")
	}
	return os.Getenv(variable)
}

// rerunOnOwnNetwork lets a page use the default ports, whatever else runs on this machine.
func rerunOnOwnNetwork(t *testing.T) {
	test := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=10m", "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	test.Env = append(os.Environ(), insideVariable+"=1", "S1Q_TEST_BINARY="+harness.Binary(t))
	test.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	output, err := test.CombinedOutput()
	if errors.Is(err, os.ErrPermission) && os.Getuid() != 0 {
		t.Skip("this user may not make a network namespace:", err)
	}
	t.Logf("%s", output)
	if err != nil {
		t.Fatal(err)
	}
}

func raiseLoopback() {
	socket := harness.Must(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0))
	defer unix.Close(socket)
	request := harness.Must(unix.NewIfreq("lo"))
	request.SetUint16(unix.IFF_UP)
	harness.Check(unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request))
}

func follow(t *testing.T, r *reader, page string) {
	blocks, checked := harness.FencePattern.FindAllStringSubmatch(page, -1), 0
	for i, block := range blocks {
		language, commands := block[1], block[2]
		switch service := servicePattern.FindStringSubmatch(commands); {
		case language != "sh", strings.HasPrefix(commands, "make install"): // tests/install runs that one
		case lackingPattern.MatchString(commands):
			t.Logf("not run:\n%s", commands)
		case service != nil:
			r.inNewTerminal(commands).WaitLog(readyLines[service[1]])
		default:
			output := r.run(commands)
			if i+1 < len(blocks) && blocks[i+1][1] == "text" {
				checked++
				if !shows(output, blocks[i+1][2]) {
					t.Fatalf("the page says that\n%s\nprints\n%s\nbut it printed\n%s", commands, blocks[i+1][2], output)
				}
			}
		}
	}
	if checked == 0 {
		t.Error("the page shows no command's output")
	}
}

// shows ignores the width of white space, which follows a table's longest cell.
func shows(output, shown string) bool {
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	pattern := strings.ReplaceAll(regexp.QuoteMeta(squeeze(shown)), "…", ".*")
	return regexp.MustCompile(pattern).MatchString(squeeze(output))
}

// reader is someone in the top folder of an archive, with s1q on the path.
type reader struct {
	t           *testing.T
	folder      string
	exports     string // a file that carries the first terminal's variables from block to block
	environment []string
}

func newReader(t *testing.T, python string) *reader {
	r, bin := &reader{t: t, folder: t.TempDir(), exports: filepath.Join(t.TempDir(), "exports")}, t.TempDir()
	for _, part := range []string{"docs", "configs", "ops/deploy", "messages/python"} {
		harness.Check(os.CopyFS(filepath.Join(r.folder, part), os.DirFS(harness.Path(part))))
	}
	harness.Check(os.WriteFile(r.exports, nil, 0o600))
	harness.Check(os.Symlink(harness.Binary(t), filepath.Join(bin, "s1q")))
	if python != "" {
		bin += ":" + filepath.Dir(python)
		// This network reaches nothing, so pip is shown the dependencies where they are installed already.
		// It reads the 0 as "do not isolate". PyTorch's threads would spin while they wait for a busy core.
		folders := harness.Must(exec.Command(python, "-c", listPackageFolders, r.folder).Output())
		r.environment = []string{"PYTHONPATH=" + string(folders), "PIP_NO_INDEX=1", "PIP_NO_BUILD_ISOLATION=0", "OMP_NUM_THREADS=1"}
	}
	r.environment = append(r.environment, "PATH="+bin+":"+os.Getenv("PATH"), "XDG_STATE_HOME="+t.TempDir())
	return r
}

// The page's own .venv goes first, so that the package which it installs is the one that runs.
const listPackageFolders = `import site, sys
print(*site.getsitepackages([sys.argv[1] + "/.venv"]), *(p for p in sys.path if p.endswith("-packages")), sep=":", end="")`

func (r *reader) inNewTerminal(command string) *harness.Process {
	return harness.StartProgram(r.t, "bash", slices.Concat(r.environment, []string{"-c", `cd "$0" && exec ` + command, r.folder})...)
}

func (r *reader) run(commands string) string {
	shell := exec.CommandContext(r.t.Context(), "bash", "-eo", "pipefail", "-c", `source "$0"`+"\n"+commands+`export -p >"$0"`, r.exports)
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "S1Q_") })
	shell.Dir, shell.Env = r.folder, append(inherited, r.environment...)
	output, err := shell.CombinedOutput()
	if err != nil {
		r.t.Fatalf("%s\n%v\n%s", commands, err, output)
	}
	return string(output)
}
