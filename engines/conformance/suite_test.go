package conformance

import (
	"flag"
	"os"
	"os/exec"
	"testing"

	"go.uber.org/goleak"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/langgraph"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/engines/plain"
	"github.com/cairn-server/cairn/internal/config"
)

// subject is an engine under test, with the ways in which it may differ from the others.
type subject struct {
	name string
	// program is nil for the plain engine.
	program func(t *testing.T) workers.Program
	// completesFromState says that messages/complete is sent for every message of the state, the input's too,
	// as by the official JavaScript server. The official Python server sends it for a message that came whole.
	completesFromState bool
}

var subjects = []subject{
	{name: "python", program: pythonProgram},
	{name: "typescript", program: typeScriptProgram, completesFromState: true},
}

var oldest = flag.Bool("oldest", false, "expect what the oldest supported libraries do; scripts/test-libraries installs them")

// onOldest reports whether the subject is the named one, and runs on its oldest supported library.
func (s subject) onOldest(name string) bool { return *oldest && s.name == name }

var cases = []struct {
	name string
	run  func(*testing.T, *fixture)
}{
	{"Describe/Drawing", testDrawing},
	{"Describe/Schemas", testSchemas},
	{"Factory/Config", testFactoryConfig},
	{"Factory/KeptGraph", testKeptGraph},
	{"Run/Values", testValues},
	{"Run/UnknownBreakpoint", testUnknownBreakpoint},
	{"Run/Streams", testStreams},
	{"Run/Durability", testDurability},
	{"Run/Subgraphs", testSubgraphStreams},
	{"Run/Lifecycle", testLifecycle},
	{"Run/Messages", testMessages},
	{"Run/OutputSchema", testOutputSchema},
	{"Run/Exception", testException},
	{"Run/RefusedInput", testRefusedInput},
	{"Run/Store", testStore},
	{"Answers/PauseAndResume", testPauseAndResume},
	{"Answers/InSubgraph", testAnswerInSubgraph},
	{"Answers/Named", testNamedAnswers},
	{"Answers/Refused", testRefusedAnswers},
	{"Answers/AtOldCheckpoint", testAnswerAtOldCheckpoint},
	{"Answers/AfterSubgraphUpdate", testAnswerAfterSubgraphUpdate},
	{"Retry/AfterStop", testRetryAfterStop},
	{"Retry/AtBreakpoint", testRetryAtBreakpoint},
	{"Retry/OfAnswer", testRetryOfAnswer},
	{"Retry/OfFailedRun", testRetryOfFailedRun},
	{"Retry/OfFailedAnswer", testRetryOfFailedAnswer},
	{"HandOver/BetweenSteps", testHandOverBetweenSteps},
	{"HandOver/CalledCode", testHandOverOfCalledCode},
	{"HandOver/BesideQuestion", testHandOverBesideQuestion},
	{"HandOver/UntrackedValues", testHandOverKeepsUntrackedValues},
	{"HandOver/OfAnswer", testHandOverOfAnswer},
	{"HandOver/AtBreakpoint", testHandOverAtBreakpoint},
	{"HandOver/AtTheEnds", testHandOverAtTheEnds},
	{"Rename/BetweenQuestions", testRenameBetweenQuestions},
	{"Rename/Chain", testRenameChain},
	{"Rename/BeforeJoin", testRenameBeforeJoin},
	{"Rename/OfSends", testRenameOfSends},
	{"Rename/InSubgraph", testRenameInSubgraph},
	{"Rename/InCalledGraph", testRenameInCalledGraph},
	{"Rename/AroundTasks", testRenameAroundTasks},
	{"Rename/OfSubgraphWithMemory", testRenameOfSubgraphWithMemory},
	{"Rename/AtBreakpoints", testRenameAtBreakpoints},
	{"Rename/InRequests", testRenameInRequests},
	{"Rename/BackAndForward", testRenameBackAndForward},
	{"Rename/WithNewInput", testRenameWithNewInput},
	{"Rename/InHistory", testRenameInHistory},
	{"Rename/Undeclared", testUndeclaredRename},
	{"Rename/UndeclaredOfFinishedNode", testUndeclaredRenameOfFinishedNode},
	{"Rename/OfTwoWaitingNodes", testRenameOfTwoWaitingNodes},
	{"Rename/AreNotDrawn", testRenamesAreNotDrawn},
	{"Upgrade/InStep", testUpgradeInStep},
	{"Upgrade/StoresNothingOnRead", testUpgradeStoresNothingOnRead},
	{"Upgrade/WithNewInput", testUpgradeWithNewInput},
	{"Upgrade/WithCommandUpdate", testUpgradeWithCommandUpdate},
	{"Upgrade/OfNewThread", testUpgradeOfNewThread},
	{"Upgrade/InOrder", testUpgradesInOrder},
	{"Upgrade/BackAndForward", testUpgradeBackAndForward},
	{"Upgrade/OfSubgraph", testUpgradeOfSubgraph},
	{"Upgrade/OfSubgraphWithMemory", testUpgradeOfSubgraphWithMemory},
	{"Upgrade/OfCalledGraph", testUpgradeOfCalledGraph},
	{"Upgrade/OfCalledGraphsOwnValue", testUpgradeOfCalledGraphsOwnValue},
	{"Upgrade/ByUpdateInSubgraph", testUpgradeByUpdateInSubgraph},
	{"Upgrade/ByUpdateAndBack", testUpgradeByUpdateAndBack},
	{"Upgrade/OfWriteToLostKey", testUpgradeOfWriteToLostKey},
	{"Upgrade/BackWithWriteToNewKey", testUpgradeBackWithWriteToNewKey},
	{"Upgrade/OfTypedState", testUpgradeOfTypedState},
	{"Upgrade/ThatFails", testUpgradeThatFails},
	{"Upgrade/AfterMending", testUpgradeAfterMending},
	{"Upgrade/ByUpdate", testUpgradeByUpdate},
	{"Upgrade/InHistory", testUpgradeInHistory},
	{"Upgrade/InFork", testUpgradeInFork},
	{"State", testState},
	{"History", testHistory},
	{"Update", testUpdate},
	{"Mend/Schema", testMendSchema},
	{"Mend/Channels", testMendChannels},
	{"Mend/SubgraphsOwnValue", testMendSubgraphsOwnValue},
	{"Mend/AtRest", testMendAtRest},
	{"Mend/BeforeUpgrade", testMendBeforeUpgrade},
	{"Mend/AfterUpgrade", testMendAfterUpgrade},
	{"Mend/NotOfFittingState", testUpdateOfFittingState},
	{"Mend/RoutedStep", testMendOfRoutedStep},
	{"Mend/Replay", testReplayOfMend},
	{"Mend/Restore", testRestoreOfMend},
	{"Check/Library", testLibraryPassesItsChecks},
	{"Check/UnchangedCode", testCheckOfUnchangedCode},
	{"Check/LongText", testCheckOfLongText},
	{"Check/Breakpoints", testCheckOfBreakpoints},
	{"Check/CarriedKeys", testCheckOfCarriedKeys},
	{"Check/FinishedNode", testCheckOfFinishedNode},
	{"Check/DeferredNode", testCheckOfDeferredNode},
	{"Check/WrongRename", testCheckOfWrongRename},
	{"Check/NewKeys", testCheckOfKeys},
	{"Checkpointer/List", testListWithoutThread},
	{"Checkpointer/Prune", testPrune},
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	t.Parallel()
	for _, subject := range subjects {
		t.Run(subject.name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, subject)
			for _, c := range cases {
				t.Run(c.name, func(t *testing.T) {
					t.Parallel()
					c.run(t, f)
				})
			}
		})
	}
}

func pythonProgram(t *testing.T) workers.Program {
	t.Helper()
	python := os.Getenv("CAIRN_TEST_PYTHON")
	if python == "" {
		t.Fatal("CAIRN_TEST_PYTHON is not set: run the tests with `make test`, which installs a Python with LangGraph")
	}
	return workers.Program{Python: python, Project: loadProject(t, "testdata/python")}
}

func typeScriptProgram(t *testing.T) workers.Program {
	t.Helper()
	node, err := exec.LookPath("node")
	must(t, err)
	return workers.Program{Node: node, Project: loadProject(t, "testdata/typescript")}
}

func loadProject(t *testing.T, dir string) *config.Project {
	t.Helper()
	project, err := config.Load(dir)
	must(t, err)
	return project
}

// start loads the subject's project in one worker process, which all the cases share.
func (s subject) start(t *testing.T, stores engines.Stores) engines.Engine {
	t.Helper()
	if s.program == nil {
		return plain.Engine{}
	}
	pool := workers.NewPool(workers.Options{Size: 1, MaxWorkers: 1})
	t.Cleanup(pool.Close)
	engine := langgraph.New(pool, langgraph.Options{Store: stores})
	t.Cleanup(engine.Close)
	_, err := pool.Load(t.Context(), s.program(t))
	must(t, err)
	return engine
}
