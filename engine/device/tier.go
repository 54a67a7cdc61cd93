package device

import (
	"iter"
	"sync"
)

// HostTier is host memory in which a device can keep pages and states that its pools have no room
// for. Its methods may be called after Prepare, while a pass runs, and from several goroutines.
type HostTier interface {
	// GrowHost makes sure that there are this many host pages. After an error there are as many as before.
	GrowHost(pages int) error
	// Copy returns when the bytes have arrived. Meanwhile nothing else may write what it reads, or
	// use what it writes. Any error is fatal to the device.
	Copy(Copy) error
}

// HostPage indexes a piece of host memory of a page's size. It holds a page, or a part of a state.
type HostPage int32

// StatePages counts the host pages that hold one state.
func (f Footprint) StatePages() int {
	return int((f.State + f.Page - 1) / f.Page)
}

// Copy moves a state and some pages between the pools and host memory.
type Copy struct {
	ToHost    bool
	State     State
	HostState []HostPage // StatePages of them
	Pages     []Page
	HostPages []HostPage // one for each of Pages
}

// Span is what one host page holds of a copy.
type Span struct {
	Host    HostPage
	OfState bool  // it lies in the pool of states, and otherwise in that of pages
	Offset  int64 // in bytes, from the start of that pool
	Bytes   int64
}

// Spans divides the copy among its host pages.
func (c Copy) Spans(f Footprint) iter.Seq[Span] {
	return func(yield func(Span) bool) {
		for i, host := range c.HostState {
			done := int64(i) * f.Page
			if !yield(Span{Host: host, OfState: true, Offset: int64(c.State)*f.State + done, Bytes: min(f.Page, f.State-done)}) {
				return
			}
		}
		for i, host := range c.HostPages {
			if !yield(Span{Host: host, Offset: int64(c.Pages[i]) * f.Page, Bytes: f.Page}) {
				return
			}
		}
	}
}

// HostPages is a device's record of its host pages. It is safe for concurrent use.
type HostPages struct {
	growing sync.Mutex // held for longer than mu, which copies need
	mu      sync.Mutex
	blocks  [][]byte
	pages   [][]byte
}

// Grow allocates one block for the pages that are missing.
func (h *HostPages) Grow(pages int, f Footprint, allocate func(bytes int) ([]byte, error)) error {
	h.growing.Lock()
	defer h.growing.Unlock()
	if pages <= len(h.pages) {
		return nil
	}
	block, err := allocate((pages - len(h.pages)) * int(f.Page))
	if err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.blocks = append(h.blocks, block)
	for ; len(block) > 0; block = block[f.Page:] {
		h.pages = append(h.pages, block[:f.Page])
	}
	return nil
}

// Bytes is the memory of a page.
func (h *HostPages) Bytes(page HostPage) []byte {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.pages[page]
}

// Poison fills pages with a byte that, repeated, is a NaN in every format.
func (h *HostPages) Poison(pages []HostPage) {
	for _, page := range pages {
		bytes := h.Bytes(page)
		bytes[0] = 0xff
		for done := 1; done < len(bytes); done *= 2 {
			copy(bytes[done:], bytes[:done])
		}
	}
}

// Release forgets every page, and returns the blocks for the caller to free.
func (h *HostPages) Release() (blocks [][]byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	blocks, h.blocks, h.pages = h.blocks, nil, nil
	return blocks
}
