package torchfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
)

// A pickle is a program for a stack machine, which may call any Python function. This machine has
// only the instructions of plain data in protocol 2, and knows a few names, which it never calls.
// No value is walked or copied once it is made, so the work is bounded by the pickle's length.

// The values, besides nil, bool, int64, float64, string and Dict.
type (
	name    string // of a function or a class
	tuple   []any
	list    struct{} // its items are of no use here
	bigInt  struct{} // nor is its value
	storage struct {
		kind  name
		key   string
		count int64
	}
)

const (
	orderedDict   name = "collections.OrderedDict"
	rebuildTensor name = "torch._utils._rebuild_tensor_v2"
)

var errDamaged = errors.New("the pickle is damaged")

type machine struct {
	program []byte
	archive *archive
	stack   []any
	marks   []int
	memo    map[uint64]any
	err     error // the first; the steps after it work on zeros
}

func unpickle(program []byte, files *archive) (any, error) {
	m := &machine{program: program, archive: files, memo: map[uint64]any{}}
	for m.err == nil {
		if instruction := m.number(1); instruction != '.' {
			m.step(byte(instruction))
		} else if result := m.pop(); m.err == nil {
			return result, nil
		}
	}
	return nil, m.err
}

func (m *machine) step(instruction byte) {
	switch instruction {
	case 0x80: // PROTO
		if protocol := m.number(1); protocol != 2 {
			m.fail(fmt.Errorf("the pickle has protocol %d, and torch.save's default is 2", protocol))
		}
	case 'N':
		m.push(nil)
	case 0x88, 0x89: // NEWTRUE, NEWFALSE
		m.push(instruction == 0x88)
	case 'K':
		m.push(int64(m.number(1)))
	case 'M':
		m.push(int64(m.number(2)))
	case 'J':
		m.push(int64(int32(m.number(4))))
	case 0x8a: // LONG1
		m.long(m.number(1))
	case 'G':
		m.push(math.Float64frombits(bits.ReverseBytes64(m.number(8))))
	case 'X':
		m.push(string(m.take(m.number(4))))
	case '(':
		m.marks = append(m.marks, len(m.stack))
	case ')', 0x85, 0x86, 0x87: // EMPTY_TUPLE, and TUPLE1 to TUPLE3
		m.push(m.popFrom(len(m.stack) - max(0, int(instruction)-0x84)))
	case 't':
		m.push(m.popMarked())
	case ']':
		m.push(list{})
	case 'a', 'b': // APPEND, and BUILD, which gives a state dict its modules' versions
		m.pop()
	case 'e':
		m.popMarked()
	case '}':
		m.push(Dict{})
	case 's':
		m.setItems(m.popFrom(len(m.stack) - 2))
	case 'u':
		m.setItems(m.popMarked())
	case 'q':
		m.memo[m.number(1)] = m.top()
	case 'r':
		m.memo[m.number(4)] = m.top()
	case 'h':
		m.recall(m.number(1))
	case 'j':
		m.recall(m.number(4))
	case 'c':
		m.global(name(m.line() + "." + m.line()))
	case 'Q':
		m.persistent(as[tuple](m, m.pop()))
	case 'R':
		arguments := as[tuple](m, m.pop())
		m.reduce(as[name](m, m.pop()), arguments)
	default:
		m.fail(fmt.Errorf("the pickle has the instruction %#02x, which plain data does not need", instruction))
	}
}

func (m *machine) fail(err error) {
	if m.err == nil {
		m.err = err
	}
}

func (m *machine) need(condition bool) bool {
	if !condition {
		m.fail(errDamaged)
	}
	return condition
}

func as[T any](m *machine, value any) T {
	typed, ok := value.(T)
	m.need(ok)
	return typed
}

func (m *machine) take(count uint64) (taken []byte) {
	if m.need(count <= uint64(len(m.program))) {
		taken, m.program = m.program[:count], m.program[count:]
	}
	return taken
}

// number reads one that is unsigned and little-endian.
func (m *machine) number(size uint64) uint64 {
	var whole [8]byte
	copy(whole[:], m.take(size))
	return binary.LittleEndian.Uint64(whole[:])
}

func (m *machine) long(size uint64) {
	if value := m.number(size); size > 8 {
		m.push(bigInt{})
	} else {
		m.push(int64(value<<(64-8*size)) >> (64 - 8*size))
	}
}

func (m *machine) line() string {
	line, rest, found := bytes.Cut(m.program, []byte("\n"))
	m.program = rest
	m.need(found)
	return string(line)
}

func (m *machine) push(value any) { m.stack = append(m.stack, value) }

func (m *machine) top() any {
	if !m.need(len(m.stack) > 0) {
		return nil
	}
	return m.stack[len(m.stack)-1]
}

func (m *machine) pop() any {
	value := m.top()
	m.stack = m.stack[:max(0, len(m.stack)-1)]
	return value
}

func (m *machine) popFrom(start int) (values tuple) {
	if m.need(start >= 0 && start <= len(m.stack)) {
		values, m.stack = slices.Clone(m.stack[start:]), m.stack[:start]
	}
	return values
}

func (m *machine) popMarked() tuple {
	if !m.need(len(m.marks) > 0) {
		return nil
	}
	start := m.marks[len(m.marks)-1]
	m.marks = m.marks[:len(m.marks)-1]
	return m.popFrom(start)
}

// setItems keeps only keys that are strings of a name's length.
func (m *machine) setItems(pairs tuple) {
	const longestKey = 1024
	dict := as[Dict](m, m.top())
	for ; m.need(len(pairs)%2 == 0) && m.err == nil && len(pairs) > 0; pairs = pairs[2:] {
		if key, isString := pairs[0].(string); isString && len(key) <= longestKey {
			dict[key] = pairs[1]
		}
	}
}

func (m *machine) recall(index uint64) {
	value, known := m.memo[index]
	m.need(known)
	m.push(value)
}

func (m *machine) global(called name) {
	if called != orderedDict && called != rebuildTensor && storageTypes[called] == "" {
		m.fail(fmt.Errorf("the pickle names %.80q, but s1q reads only plain data and tensors of floats, and runs nothing", called))
	}
	m.push(called)
}

// persistent takes ("storage", type, key, device, count).
func (m *machine) persistent(id tuple) {
	if m.need(len(id) == 5 && as[string](m, id[0]) == "storage") {
		m.push(storage{as[name](m, id[1]), as[string](m, id[2]), as[int64](m, id[4])})
	}
}

func (m *machine) reduce(function name, arguments tuple) {
	switch {
	case function == orderedDict && len(arguments) == 0:
		m.push(Dict{})
	case m.need(function == rebuildTensor && len(arguments) >= 4):
		m.push(tensor{m.archive, as[storage](m, arguments[0]), as[int64](m, arguments[1]), as[tuple](m, arguments[2]), as[tuple](m, arguments[3])})
	}
}
