package demo

import (
	"math/rand/v2"
	"slices"
	"strings"
)

type task struct {
	name string
	make func(*rand.Rand) (v view, rightAction string)
}

var tasks = []task{{"open", openTask}, {"form", formTask}, {"screen", screenTask}}

var (
	pages = strings.Fields(`Inbox Drafts Billing Profile Orders Reports Calendar Contacts Photos Music Downloads
		Printers Network Privacy Help Cart Maps Notes Tasks Wallet Updates Storage Display Sound`)
	// Half of these values were never seen in training.
	filledFields = []field{
		{"Name", "Visitor"}, {"Email", "team@example.com"}, {"Phone", "555-0163"}, {"City", "Osaka"},
		{"Street", "9 Park Road"}, {"Company", "Acme"}, {"Country", "Chile"}, {"Title", "Engineer"},
		{"Age", "37"}, {"Team", "Sales"}, {"Budget", "8000"}, {"Date", "2030-06-01"},
	}
)

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func shuffled[T any](random *rand.Rand, items []T) []T {
	items = slices.Clone(items)
	random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}

func openTask(random *rand.Rand) (view, string) {
	order, shown := shuffled(random, pages), 2+random.IntN(3)
	wanted := random.IntN(shown + 1)
	v := linksView(pick(random, []string{"Open ", "Go to ", "Show "})+order[wanted], order[:shown])
	return v, v.actions[wanted] // one past the links is Abstain
}

func formTask(random *rand.Rand) (view, string) {
	fields := shuffled(random, filledFields)[:2+random.IntN(3)]
	firstEmpty := random.IntN(len(fields) + 1)
	for i := firstEmpty; i < len(fields); i++ {
		if i == firstEmpty || random.IntN(2) == 0 {
			fields[i].value = ""
		}
	}
	v := formView(fields)
	return v, v.actions[firstEmpty] // one past the fields is Submit
}

func screenTask(random *rand.Rand) (view, string) {
	right := pick(random, []string{retry, wait, done})
	kind := map[string]dialogKind{retry: failure, wait: progress, done: success}[right]
	return dialogView(dialog{kind, random.Uint64()}), right
}
