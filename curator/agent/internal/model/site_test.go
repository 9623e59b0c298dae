package model

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/budget"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// site is what the nodes of one cluster share. It does for the budgets what the store and the scheduler do.
type site struct {
	worlds []*world
	rules  rules
	policy *budget.Policy
	wipes  map[string]*budget.Wipe
	// plan has the scheduler's steps that are yet to be written, and census is what they rest on.
	plan   []budget.Step
	census *budget.Census
	// stepping says that one of them is being written.
	stepping bool

	// spent is what has truly counted as a wipe.
	spent []spending
	log   []string
}

// rules is one budget and the freeze, in a form that shares no code with the server's. A limit of 0 is none.
type rules struct {
	maxOut, maxWipes int
	window, delay    time.Duration
	// sparesLastRack says that the budget's selector leaves that rack out.
	perRack, sparesLastRack, frozen bool
}

const lastRack = "2"

func (s *site) setRules(r rules) {
	record, b := &storagev1.Cluster{}, &storagev1.Budget{Name: "site", WipeDelay: int64(r.delay)}
	if r.maxOut > 0 {
		b.MaxOut = &storagev1.Budget_Limit{Count: uint32(r.maxOut)}
	}
	if r.maxWipes > 0 {
		b.MaxWipes, b.Window = &storagev1.Budget_Limit{Count: uint32(r.maxWipes)}, int64(r.window)
	}
	if r.perRack {
		b.Per = []string{"rack"}
	}
	if r.sparesLastRack {
		b.Selector = "rack!=" + lastRack
	}
	if r.maxOut > 0 || r.maxWipes > 0 || r.delay > 0 {
		record.Budgets = append(record.Budgets, b)
	}
	if r.frozen {
		record.Freeze = &storagev1.Freeze{Reason: "an incident"}
	}
	s.rules = r
	s.policy, _ = budget.ParsePolicy(record) // its selector is constant
}

func newSite(r rules) *site {
	s := &site{wipes: map[string]*budget.Wipe{}}
	s.setRules(r)
	return s
}

func (*site) Count(node.State) int            { return 0 }
func (*site) FeatureLevel() node.FeatureLevel { return node.SupportedLevel }
func (*site) Members() []*node.Node           { return nil }
func (s *site) Policy() *budget.Policy        { return s.policy }

func (s *site) BudgetRecords() budget.Records {
	return budget.Records{Disrupted: s.nodes, Wipes: slices.Collect(maps.Values(s.wipes)), Now: time.Now()}
}

func (s *site) nodes(yield func(*node.Node) bool) {
	for _, w := range s.worlds {
		if !yield(w.record.node) {
			return
		}
	}
}

func (s *site) count() *budget.Census {
	unwell := map[string]curatorv1.Health{}
	for _, w := range s.worlds {
		maps.Copy(unwell, w.tracker.Unwell())
	}
	return budget.Count(budget.Survey{Policy: s.policy, Wipes: s.BudgetRecords().Wipes, Nodes: s.nodes, Unwell: unwell, Now: time.Now()})
}

// admit asks admission, and counts the write as a wipe if it is one.
func (s *site) admit(request admission.Request, before, after *node.Node) error {
	write := admission.Write{Request: &request, Before: before, After: after, Fleet: s}
	err := admission.Check(write)
	if errors.Is(err, admission.ErrNoCensus) {
		request.Census = s.count()
		err = admission.Check(write)
	}
	if err != nil {
		return err
	}
	delete(s.wipes, budget.Refund(before, after))
	if wipe := s.policy.WipeOf(before, after, time.Now()); wipe != nil {
		s.wipes[wipe.Id] = wipe
	}
	return nil
}

// makePlan is the first half of the scheduler's pass. Operators and agents can act before its steps are written.
func (s *site) makePlan() {
	s.census = s.count()
	for _, w := range s.worlds {
		w.wasDown, w.wasUnwell = w.isDown(), w.isUnwell()
	}
	s.plan = slices.DeleteFunc(s.census.Ledger(s.BudgetRecords()).Plan(s.nodes), func(step budget.Step) bool { return !step.Changes() })
}

// takeStep writes the first step of the plan, or leaves it for later, as when two passes overlap.
func (s *site) takeStep(skip bool) {
	if len(s.plan) == 0 {
		return
	}
	step, request := s.plan[0], store.TheCluster.Request
	s.plan, request.Census = s.plan[1:], s.census
	i := slices.IndexFunc(s.worlds, func(w *world) bool { return w.record.node.Id == step.Node.Id })
	if skip || i < 0 {
		return
	}
	s.stepping = true
	defer func() { s.stepping = false }()
	err := s.worlds[i].write(request, func(n *node.Node) error {
		step.Apply(n, time.Now())
		return nil
	})
	if err != nil {
		s.worlds[i].note("admission refuses a step that was planned")
	}
}

func (s *site) schedule() {
	for s.makePlan(); len(s.plan) > 0; {
		s.takeStep(false)
	}
}

// tick drops the plan, since a census is never a second old.
func (s *site) tick() {
	s.plan = nil
	time.Sleep(time.Second)
	for _, w := range s.worlds {
		w.listen()
	}
}
