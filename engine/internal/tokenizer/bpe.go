package tokenizer

import (
	"fmt"
	"slices"
)

// goEncoder is byte-level BPE in pure Go.
type goEncoder struct {
	merger
	splitter splitter
	byteIDs  [256]int32
}

func newGoEncoder(files *files, marksAreLetters bool) (_ encoder, err error) {
	e := &goEncoder{splitter: splitter{marksAreLetters}}
	for b, character := range spelling {
		e.byteIDs[b] = files.vocabulary[string(character)]
	}
	e.merger, err = newMerger(files)
	return e, err
}

func (e *goEncoder) encode(ids []int32, text string) ([]int32, error) {
	for text = normalize(text); text != ""; {
		start, end := len(ids), e.splitter.pieceEnd(text)
		for _, b := range []byte(text[:end]) {
			ids = append(ids, e.byteIDs[b])
		}
		ids, text = e.merge(ids, start), text[end:]
	}
	return ids, nil
}

// merger has a BPE's merges.
type merger map[pair]merge

type pair struct{ left, right int32 }

type merge struct{ rank, result int32 }

func newMerger(files *files) (merger, error) {
	m := make(merger, len(files.vocabulary))
	var rank int32
	for left, right := range files.merges() {
		leftID, hasLeft := files.vocabulary[left]
		rightID, hasRight := files.vocabulary[right]
		result, hasResult := files.vocabulary[left+right]
		if !hasLeft || !hasRight || !hasResult {
			return nil, fmt.Errorf("the merge of %q and %q is not in the vocabulary", left, right)
		}
		m[pair{leftID, rightID}] = merge{rank, result}
		rank++
	}
	return m, nil
}

func (merger) close() error { return nil }

// symbol is a token of a piece, kept at the place of its first part.
type symbol struct {
	id             int32
	previous, next int32
	// withNext is how it would merge with the next symbol.
	withNext merge
}

const noRank = -1

// shortPiece is the length up to which merging allocates nothing.
const shortPiece = 32

// merge joins the ids from start on, the lowest rank first and the leftmost on a tie, in O(n log n). It
// never looks the whole piece up, because no merge leads to some of the vocabulary's entries.
func (m merger) merge(ids []int32, start int) []int32 {
	ids, piece := ids[:start], ids[start:]
	end := int32(len(piece))
	symbols := slices.Grow(make([]symbol, 0, shortPiece), len(piece))
	for i := range end {
		symbols = append(symbols, symbol{id: piece[i], previous: i - 1, next: i + 1})
	}
	queue := slices.Grow(make(mergeQueue, 0, 2*shortPiece), len(piece))
	for i := range end {
		queue = m.offer(queue, symbols, i)
	}
	for len(queue) > 0 {
		var rank, at int32
		queue, rank, at = queue.pop()
		left := &symbols[at]
		if left.withNext.rank != rank {
			continue // an earlier merge changed this pair
		}
		right := &symbols[left.next]
		left.id, left.next, right.withNext.rank = left.withNext.result, right.next, noRank
		if left.next < end {
			symbols[left.next].previous = at
		}
		queue = m.offer(queue, symbols, at)
		if left.previous >= 0 {
			queue = m.offer(queue, symbols, left.previous)
		}
	}
	for at := int32(0); at < end; at = symbols[at].next {
		ids = append(ids, symbols[at].id)
	}
	return ids
}

// offer queues the merge of a symbol with the next one, if they have one.
func (m merger) offer(queue mergeQueue, symbols []symbol, at int32) mergeQueue {
	left := &symbols[at]
	left.withNext.rank = noRank
	if int(left.next) == len(symbols) {
		return queue
	}
	found, ok := m[pair{left.id, symbols[left.next].id}]
	if !ok {
		return queue
	}
	left.withNext = found
	return queue.push(found.rank, at)
}

// mergeQueue is a binary min-heap of rank<<32 | place. container/heap would allocate for each.
type mergeQueue []int64

func (q mergeQueue) push(rank, at int32) mergeQueue {
	q = append(q, int64(rank)<<32|int64(at))
	for i := len(q) - 1; i > 0 && q[i] < q[(i-1)/2]; i = (i - 1) / 2 {
		q[i], q[(i-1)/2] = q[(i-1)/2], q[i]
	}
	return q
}

func (q mergeQueue) pop() (rest mergeQueue, rank, at int32) {
	first, last := q[0], len(q)-1
	q[0] = q[last]
	q = q[:last]
	for i, child := 0, 1; child < last; i, child = child, 2*child+1 {
		if child+1 < last && q[child+1] < q[child] {
			child++
		}
		if q[i] <= q[child] {
			break
		}
		q[i], q[child] = q[child], q[i]
	}
	return q, int32(first >> 32), int32(first)
}
