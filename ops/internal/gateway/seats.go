package gateway

import (
	"fmt"
	"slices"
	"sync"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
)

// seats spreads the requests that share a derived key. An agent waits for each answer, so requests
// in flight together come from different agents, and each gets a seat of its own. A lone agent is
// always in seat 0; one of many tends to get back the seat that it has just left.
type seats struct {
	mutex sync.Mutex
	keys  map[string]*keySeats // only keys with requests in flight
}

type keySeats struct {
	count int
	free  []int // longest free first, so that all are used evenly
}

func (l *seats) take(key string) int {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.keys == nil {
		l.keys = map[string]*keySeats{}
	}
	k := l.keys[key]
	if k == nil {
		k = &keySeats{}
		l.keys[key] = k
	}
	if len(k.free) == 0 {
		k.count++
		return k.count - 1
	}
	seat := k.free[0]
	k.free = k.free[1:]
	return seat
}

func (l *seats) release(key string, seat int) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	k := l.keys[key]
	if k.free = append(k.free, seat); len(k.free) == k.count {
		delete(l.keys, key)
	}
}

// owners returns the partitions of each worker that has any.
func owners(workers []queue.Heartbeat, kind messages.Kind) [][]int {
	var owned [][]int
	for _, worker := range workers {
		if partitions := worker.Partitions[kind]; len(partitions) > 0 {
			owned = append(owned, partitions)
		}
	}
	return owned
}

// seatEpisode names the episode of a seat so that seat n lands n workers after seat 0. Leaving that
// to the hash would often miss a worker: eight seats miss one of four in more than a third of cases.
func seatEpisode(key string, seat int, owned [][]int) string {
	if seat == 0 || len(owned) == 0 {
		return key
	}
	// While workers join or leave this may be wrong for a moment, which costs only cache hits.
	partitions := 0
	for _, own := range owned {
		partitions = max(partitions, slices.Max(own)+1)
	}
	homePartition := queue.Partition(key, partitions)
	home := slices.IndexFunc(owned, func(own []int) bool { return slices.Contains(own, homePartition) })
	target := owned[(home+seat)%len(owned)]
	for try := 0; ; try++ {
		episode := fmt.Sprintf("%s-%d-%d", key, seat, try)
		if slices.Contains(target, queue.Partition(episode, partitions)) || try > 16*partitions {
			return episode
		}
	}
}
