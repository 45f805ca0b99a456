package workers

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cairn-server/cairn/engines/langgraph/js"
	"github.com/cairn-server/cairn/engines/langgraph/python"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/metrics"
	"github.com/cairn-server/cairn/internal/panics"
)

// process is one worker and its socket.
type process struct {
	cmd    *exec.Cmd
	conn   net.Conn
	outbox *mailbox
	output *logWriter
	// compiler is nil for Python.
	compiler *js.Compiler
	// unattended gets the requests that are part of no call.
	unattended func(Request)
	// ended is closed once the process is gone and all its frames are delivered.
	ended chan struct{}

	// pinged is when the unanswered ping was sent, in Unix nanoseconds, or 0.
	pinged   atomic.Int64
	resident atomic.Int64
	// loading names the part of the project that the worker last began to load.
	loading atomic.Value

	mu     sync.Mutex
	lastID int64
	// inboxes has an entry for each call that the worker has not answered. It is nil if nobody listens any more.
	inboxes map[int64]*mailbox
	// killed says that Cairn ended the process, so its calls are not to blame.
	killed bool
	// exiting says that it was told to end. It then cancels its calls, whose callers must see its end instead.
	exiting bool
	// openCalls is how many calls had started when the process ended.
	openCalls int
}

func startProcess(program Program, language config.Language, unattended func(Request)) (*process, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer func() { _ = theirs.Close() }()
	args, preamble := python.Args(), python.Preamble()
	if language == config.JavaScript {
		args, preamble = nodeArgs(), nil
	}
	cmd := exec.Command(program.interpreter(language), args...) // the operator names the interpreter; kill ends it
	cmd.Dir, cmd.Env, cmd.ExtraFiles = program.Project.Dir, program.environ(language), []*os.File{theirs}
	var compiler *js.Compiler
	if language == config.JavaScript {
		var release func()
		if compiler, release, err = attachCompiler(cmd); err != nil {
			_ = ours.Close()
			return nil, err
		}
		defer release()
	}
	// A group of its own keeps Ctrl-C away, and lets kill reach what the graphs started.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	output := &logWriter{cmd: cmd}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = output, output, 200*time.Millisecond
	if err := cmd.Start(); err != nil {
		_ = ours.Close()
		return nil, fmt.Errorf("start a worker: %w", err)
	}
	p := &process{cmd: cmd, conn: ours, outbox: newMailbox(nil), output: output, compiler: compiler, unattended: unattended, ended: make(chan struct{}), inboxes: map[int64]*mailbox{}}
	p.loading.Store("LangGraph")
	go func() {
		if panics.Contain("write to a worker", func() { p.write(preamble) }) {
			p.kill()
		}
	}()
	go p.supervise()
	return p, nil
}

func socketPair() (net.Conn, *os.File, error) {
	// Without the lock, a process started meanwhile would inherit both ends and keep them open.
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, fmt.Errorf("make a worker's socket: %w", err)
	}
	for _, fd := range fds {
		_ = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_SNDBUF, 4<<20)
	}
	file, theirs := os.NewFile(uintptr(fds[0]), "server"), os.NewFile(uintptr(fds[1]), "worker")
	defer func() { _ = file.Close() }()
	ours, err := net.FileConn(file)
	if err != nil {
		_ = theirs.Close()
		return nil, nil, fmt.Errorf("make a worker's socket: %w", err)
	}
	return ours, theirs, nil
}

func (p *process) pid() int { return p.cmd.Process.Pid }

func (p *process) supervise() {
	var exited sync.WaitGroup
	exited.Go(func() {
		_ = p.cmd.Wait()
		p.output.flush()
		// A child that the worker forked may still hold the socket open.
		p.signalGroup()
		_ = p.conn.SetReadDeadline(time.Now().Add(time.Second))
	})
	if err := panics.Catch("read from a worker", p.read); !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) {
		slog.Warn("lost a worker's socket", "worker", p.pid(), "error", err)
	}
	// A worker that is exiting gets a moment to do so with its own status.
	overdue := time.AfterFunc(time.Second, p.signalGroup)
	exited.Wait()
	overdue.Stop()
	_ = p.conn.Close()
	p.mu.Lock()
	p.openCalls = len(p.inboxes)
	p.mu.Unlock()
	panics.Contain("note a worker's exit", p.noteExit)
	close(p.ended)
}

func (p *process) signalGroup() { _ = syscall.Kill(-p.pid(), syscall.SIGKILL) }

func (p *process) kill() {
	p.mu.Lock()
	p.killed = true
	p.mu.Unlock()
	if !p.hasEnded() {
		p.signalGroup()
	}
}

func (p *process) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

func (p *process) write(preamble []byte) {
	_, err := p.conn.Write(preamble)
	for err == nil {
		select {
		case <-p.ended:
			return
		case <-p.outbox.filled:
		}
		var parts net.Buffers
		for _, f := range p.outbox.take() {
			parts = append(parts, f.encode()...)
		}
		_, err = parts.WriteTo(p.conn)
	}
}

func (p *process) read() error {
	in := bufio.NewReaderSize(p.conn, 64<<10)
	for {
		f, err := readFrame(in)
		if err != nil {
			return err
		}
		if f.Op == opPong {
			var resident int64
			_ = json.Unmarshal(f.Args, &resident)
			p.resident.Store(resident)
			p.pinged.Store(0)
			continue
		}
		if f.Op == opLoading {
			var part string
			_ = json.Unmarshal(f.Args, &part)
			p.loading.Store(part)
			continue
		}
		if delivered := p.route(f); f.Call == 0 && f.Re == 0 {
			p.unattended(p.request(f))
		} else if !delivered {
			p.refuse(f)
		}
	}
}

// route puts a frame into its call's inbox, if anybody listens there.
func (p *process) route(f frame) (delivered bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.exiting {
		return false
	}
	inbox := p.inboxes[max(f.Call, f.Re)]
	delete(p.inboxes, f.Re)
	if inbox != nil {
		inbox.put(f)
	}
	return inbox != nil
}

// refuse answers a request that nobody will serve, so that its sender does not wait for ever.
func (p *process) refuse(f frame) {
	p.request(f).Fail(errors.New("the run has ended"))
}

// begin sends a request and returns where its frames will arrive.
func (p *process) begin(op Op, args json.RawMessage) (int64, *mailbox) {
	inbox := newMailbox(nil)
	return p.beginWith(inbox, op, args), inbox
}

func (p *process) beginWith(inbox *mailbox, op Op, args json.RawMessage) int64 {
	p.mu.Lock()
	p.lastID++
	id := p.lastID
	p.inboxes[id] = inbox
	p.mu.Unlock()
	p.outbox.put(frame{ID: id, Op: op, Args: args})
	return id
}

// abandon cancels a call and stops listening to it.
func (p *process) abandon(id int64, inbox *mailbox) {
	p.mu.Lock()
	if _, open := p.inboxes[id]; open {
		p.inboxes[id] = nil
	}
	p.mu.Unlock()
	p.outbox.put(frame{Op: opCancel, Call: id})
	for _, f := range inbox.take() {
		p.refuse(f)
	}
}

func (p *process) isWorkingOn(id int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, open := p.inboxes[id]
	return open
}

// ping asks the worker's event loop to answer, unless an earlier ping is still unanswered.
func (p *process) ping() {
	if p.pinged.CompareAndSwap(0, time.Now().UnixNano()) {
		p.outbox.put(frame{Op: opPing})
	}
}

// silence is how long the event loop has not answered.
func (p *process) silence() time.Duration {
	if since := p.pinged.Load(); since != 0 {
		return time.Since(time.Unix(0, since))
	}
	return 0
}

var (
	exits = metrics.Counter("worker_exits_total", "Worker processes that ended.", "cause")
	// Both counters exist from the start, so that a rate includes the first exit.
	replacements, crashes = exits.WithLabelValues("replaced"), exits.WithLabelValues("crashed")
)

func (p *process) noteExit() {
	if p.crash().Replaced {
		replacements.Inc()
	} else {
		crashes.Inc()
	}
}

// nodeArgs starts the loader, which asks the compiler for the rest of the worker.
var nodeArgs = sync.OnceValue(func() []string {
	start := "import(" + string(jsonx.Encode(js.LoaderURL())) + ").then((loader) => loader.start())"
	return []string{"-e", start, "cairn-worker"}
})

// attachCompiler gives a Node worker its second socket. Call release once the process has started, or failed to.
func attachCompiler(cmd *exec.Cmd) (compiler *js.Compiler, release func(), err error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, nil, err
	}
	compiler = js.NewCompiler(cmd.Dir)
	panics.Go("compile TypeScript", func() { compiler.Serve(ours) })
	cmd.ExtraFiles = append(cmd.ExtraFiles, theirs)
	return compiler, func() { _ = theirs.Close() }, nil
}
