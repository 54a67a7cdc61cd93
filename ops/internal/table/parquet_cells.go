package table

import (
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/s1q/s1q/engine/device"
)

// Parquet stores a row as the values of its leaves. A value's definition level says how many of the
// optional nodes above it are there, and its repetition level in which list above it a new item starts.

// leaves has the values of each leaf under a node.
type leaves [][]parquet.Value

type levels struct{ definition, repetition int }

func parquetCells(fields []parquet.Field, values parquet.Row) []cell {
	var all leaves
	values.Range(func(_ int, ofLeaf []parquet.Value) bool {
		all = append(all, ofLeaf)
		return true
	})
	return fieldCells(fields, all, levels{})
}

func fieldCells(fields []parquet.Field, all leaves, at levels) (cells []cell) {
	for _, field := range fields {
		count := leavesOf(field)
		cells, all = append(cells, nodeCell(field, all[:count], at)), all[count:]
	}
	return cells
}

func leavesOf(node parquet.Node) (count int) {
	if node.Leaf() {
		return 1
	}
	for _, field := range node.Fields() {
		count += leavesOf(field)
	}
	return count
}

func nodeCell(node parquet.Node, all leaves, at levels) cell {
	if node.Repeated() {
		return listCell(all, at, func(item leaves, at levels) cell { return presentCell(node, item, at) })
	}
	if node.Optional() {
		if at.definition++; all[0][0].DefinitionLevel() < at.definition {
			return cell{kind: null}
		}
	}
	return presentCell(node, all, at)
}

func listCell(all leaves, at levels, itemCell func(leaves, levels) cell) cell {
	at = levels{at.definition + 1, at.repetition + 1}
	list := []byte{'['}
	for rest := slices.Clone(all); len(rest[0]) > 0 && rest[0][0].DefinitionLevel() >= at.definition; {
		item := make(leaves, len(rest))
		for i, values := range rest {
			end := 1
			for end < len(values) && values[end].RepetitionLevel() > at.repetition {
				end++
			}
			item[i], rest[i] = values[:end], values[end:]
		}
		if len(list) > 1 {
			list = append(list, ',')
		}
		list = append(list, itemCell(item, at).asJSON(text)...)
	}
	return cell{nested, string(append(list, ']'))}
}

// presentCell gives a map as a list of keys and values.
func presentCell(node parquet.Node, all leaves, at levels) cell {
	if duration, is := node.Type().(durationType); is {
		return durationCell(all[0][0].Int64(), duration.unit)
	} else if node.Leaf() {
		return leafCell(all[0][0], node.Type().LogicalType())
	}
	fields := node.Fields()
	if len(fields) == 1 && fields[0].Repeated() && node.Type().LogicalType() != nil { // the wrapper of a list or a map
		if inner := fields[0].Fields(); len(inner) == 1 {
			return listCell(all, at, func(item leaves, at levels) cell { return nodeCell(inner[0], item, at) })
		}
		return nodeCell(fields[0], all, at)
	}
	object := []byte{'{'}
	for i, c := range fieldCells(fields, all, at) {
		object = appendField(object, fields[i].Name(), c.asJSON(text))
	}
	return cell{nested, string(append(object, '}'))}
}

func leafCell(value parquet.Value, logical *format.LogicalType) cell {
	if logical != nil {
		if c, known := logicalCell(value, logical); known {
			return c
		}
	}
	switch value.Kind() {
	case parquet.Boolean:
		return cell{boolean, value.String()}
	case parquet.Int32, parquet.Int64:
		return cell{integer, value.String()}
	case parquet.Float:
		return floatCell(float64(value.Float()), 32)
	case parquet.Double:
		return floatCell(value.Double(), 64)
	case parquet.Int96: // Spark's times: nanoseconds, then the Julian day
		const unixEpochDay = 2440588
		words := value.Int96()
		return cell{text, time.Unix((int64(words[2])-unixEpochDay)*secondsADay, int64(words[1])<<32|int64(words[0])).UTC().Format(localTime)}
	default:
		if utf8.Valid(value.ByteArray()) {
			return cell{text, value.String()}
		}
		return cell{binary, value.String()}
	}
}

const (
	secondsADay = 24 * 60 * 60
	timeOfDay   = "15:04:05.999999999"
	localTime   = time.DateOnly + " " + timeOfDay
)

func logicalCell(value parquet.Value, logical *format.LogicalType) (c cell, known bool) {
	whole := value.Int64()
	if value.Kind() == parquet.Int32 {
		whole = int64(value.Int32())
	}
	moment := func(unit format.TimeUnit) time.Time {
		perSecond := int64(time.Second / unit.Value.Duration())
		return time.Unix(whole/perSecond, whole%perSecond*int64(unit.Value.Duration())).UTC()
	}
	switch t := logical.Value.(type) {
	case *format.DateType:
		return cell{text, time.Unix(whole*secondsADay, 0).UTC().Format(time.DateOnly)}, true
	case *format.TimeType:
		return cell{text, moment(t.Unit).Format(timeOfDay)}, true
	case *format.TimestampType:
		if t.IsAdjustedToUTC {
			return cell{text, moment(t.Unit).Format(localTime + "-07:00")}, true
		}
		return cell{text, moment(t.Unit).Format(localTime)}, true
	case *format.DecimalType:
		return decimalCell(value, whole, int(t.Scale)), true
	case *format.IntType:
		return cell{integer, strconv.FormatUint(uint64(whole)<<(64-t.BitWidth)>>(64-t.BitWidth), 10)}, !t.IsSigned
	case *format.Float16Type:
		bytes := value.ByteArray()
		return floatCell(float64(device.FromF16(uint16(bytes[0])|uint16(bytes[1])<<8)), 32), true
	case *format.UUIDType:
		id := value.ByteArray()
		return cell{text, fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])}, true
	default:
		return cell{}, false
	}
}

// durationCell spells whole days and then a time of day, as pandas writes and reads them.
func durationCell(count int64, unit time.Duration) cell {
	perDay := secondsADay * int64(time.Second/unit)
	days, rest, sign := count/perDay, count%perDay, ""
	if rest < 0 {
		days, rest = days-1, rest+perDay
	}
	if days < 0 {
		sign = "+"
	}
	return cell{text, fmt.Sprintf("%d days %s%s", days, sign, time.Time{}.Add(time.Duration(rest)*unit).Format(timeOfDay))}
}

func decimalCell(value parquet.Value, whole int64, scale int) cell {
	digits := big.NewInt(whole)
	if value.Kind() != parquet.Int32 && value.Kind() != parquet.Int64 {
		bytes := value.ByteArray() // in two's complement
		if digits.SetBytes(bytes); len(bytes) > 0 && bytes[0] >= 0x80 {
			digits.Sub(digits, new(big.Int).Lsh(big.NewInt(1), uint(8*len(bytes))))
		}
	}
	unit := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale)), nil)
	return cell{float, new(big.Rat).SetFrac(digits, unit).FloatString(scale)}
}
