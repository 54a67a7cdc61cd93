package cache

// A queue lists some of a shelf's snapshots, the first to go in front.
type queue int

const (
	idleKept   queue = iota // within the device's budget, and not wanted
	idleStored              // in host memory, and not wanted
	unkept                  // on the device, outside its budget
	queues
)

// enqueue brings the snapshot's places in the queues up to date.
func (s *snapshot) enqueue() {
	for q, belongs := range [queues]bool{
		idleKept:   s.kept && s.wanted == 0,
		idleStored: s.stored != nil && s.wanted == 0 && !s.copying,
		unkept:     s.onDevice() && !s.kept,
	} {
		switch members := &s.shelf.queues[q]; {
		case belongs == (s.places[q] != nil):
		case !belongs:
			members.Remove(s.places[q])
			s.places[q] = nil
		case s.superseded:
			s.places[q] = members.PushFront(s)
		default:
			s.places[q] = members.PushBack(s)
		}
	}
}

// first is the first eligible snapshot in a queue, or nil.
func (s *shelf) first(q queue, eligible func(*snapshot) bool) *snapshot {
	for e := s.queues[q].Front(); e != nil; e = e.Next() {
		if member := e.Value.(*snapshot); eligible(member) {
			return member
		}
	}
	return nil
}

func (s *shelf) front(q queue) *snapshot {
	return s.first(q, anySnapshot)
}

// lastWanted is the eligible snapshot of the newest waiting lease that has one.
func (s *shelf) lastWanted(eligible func(*snapshot) bool) *snapshot {
	for e := s.waiting.Back(); e != nil; e = e.Prev() {
		if base := e.Value.(*Lease).base; base != nil && eligible(base) {
			return base
		}
	}
	return nil
}
