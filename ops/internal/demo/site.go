package demo

import "slices"

const (
	mission  = "open Billing, fill in its form, and see the form saved"
	homePage = "Inbox"
	formPage = "Billing"
)

var (
	sitePages = []string{homePage, "Orders", formPage, "Profile", "Help"}
	// entries is what the agent types when it chooses to fill a field.
	entries = []field{{"Company", "Example Ltd"}, {"Email", "billing@example.org"}, {"Country", "Portugal"}, {"City", "Lisbon"}}
)

// site is the simulated web site. Only actions change it, and wrong ones have their effects too.
type site struct {
	page    string
	form    []field
	dialog  *dialog // covers the page while it is open
	dialogs uint64  // how many have opened
	saves   int     // the first is lost, so that the agent meets an error
	saved   bool    // the mission is complete
}

func newSite() *site {
	s := &site{page: homePage}
	for _, entry := range entries {
		s.form = append(s.form, field{name: entry.name})
	}
	s.form[2] = entries[2] // the site remembers the country
	return s
}

func (s *site) view() view {
	switch {
	case s.dialog != nil:
		return dialogView(*s.dialog)
	case s.page == formPage:
		return formView(s.form)
	default:
		others := slices.DeleteFunc(slices.Clone(sitePages), func(page string) bool { return page == s.page })
		return linksView("Open "+formPage, others)
	}
}

// act takes one of the current view's actions.
func (s *site) act(action string) {
	switch {
	case s.dialog != nil:
		s.answerDialog(action)
	case action == submit:
		s.save()
	}
	for _, page := range sitePages {
		if action == click(page) {
			s.page = page
		}
	}
	for i, entry := range entries {
		if action == fill(entry.name) {
			s.form[i] = entry
		}
	}
}

func (s *site) answerDialog(action string) {
	switch {
	case action == retry:
		s.save()
	case action == done:
		s.saved, s.dialog = s.dialog.kind == success, nil
	case s.dialog.kind == progress:
		s.open(success)
	}
}

func (s *site) save() {
	s.saves++
	if s.saves == 1 || !slices.Equal(s.form, entries) {
		s.open(failure)
	} else {
		s.open(progress)
	}
}

func (s *site) open(kind dialogKind) {
	s.dialogs++
	s.dialog = &dialog{kind, s.dialogs}
}
