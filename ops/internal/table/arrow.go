package table

import (
	"encoding/base64"
	"slices"
	"time"

	flatbuffers "github.com/google/flatbuffers/go"
)

// Parquet has no type for a duration, a time zone's name or a category. PyArrow, pandas and Polars keep those in
// a schema of Arrow's under this key, and ignore it unless it has as many columns as the file.
const arrowKey = "ARROW:schema"

// The slots of Arrow's tables, and its numbers for types, are those of its Message.fbs and Schema.fbs.
const (
	messageVersion, messageHeaderType, messageHeader               = 0, 1, 2
	schemaFields, schemaMetadata                                   = 1, 2
	fieldName, fieldNullable, fieldTypeNumber, fieldType, children = 0, 1, 2, 3, 5

	arrowSchemaHeader                               = 1
	arrowFloat, arrowText, arrowBool, arrowDuration = 3, 5, 6, 18

	arrowContinuation = 0xffffffff // starts a message, before its length
)

// arrowSchema is a message that holds a Schema.
type arrowSchema struct {
	message, schema flatbuffers.Table
	// units has one entry for each leaf, in Parquet's order. It is 0 for all but a duration.
	units []time.Duration
}

// readArrowSchema returns nil if the note is absent or damaged. It may have at most this many fields, nested ones included.
func readArrowSchema(note string, mostFields int) *arrowSchema {
	message, err := base64.StdEncoding.DecodeString(note)
	if err != nil || len(message) < 8 || flatbuffers.GetUint32(message) != arrowContinuation {
		return nil
	}
	a := &arrowSchema{}
	var walk func(fields []flatbuffers.Table)
	walk = func(fields []flatbuffers.Table) {
		for _, field := range fields {
			if mostFields--; mostFields < 0 {
				return
			} else if inner := tablesAt(field, children); len(inner) > 0 {
				walk(inner)
			} else {
				a.units = append(a.units, durationUnit(field))
			}
		}
	}
	err = guarded(func() error {
		a.message = flatbuffers.Table{Bytes: message[8:], Pos: flatbuffers.GetUOffsetT(message[8:])}
		a.schema = tableAt(a.message, messageHeader)
		walk(tablesAt(a.schema, schemaFields))
		return nil
	})
	if err != nil || mostFields < 0 {
		return nil
	}
	return a
}

func durationUnit(field flatbuffers.Table) time.Duration {
	if field.GetByteSlot(slotOffset(fieldTypeNumber), 0) != arrowDuration {
		return 0
	}
	duration := tableAt(field, fieldType)
	return []time.Duration{time.Second, time.Millisecond, time.Microsecond, time.Nanosecond}[duration.GetInt16Slot(slotOffset(0), 1)]
}

func slotOffset(slot int) flatbuffers.VOffsetT { return flatbuffers.VOffsetT(4 + 2*slot) }

// tableAt has a Pos of 0 for an empty slot. It serves for the place of a vector too.
func tableAt(t flatbuffers.Table, slot int) (inner flatbuffers.Table) {
	if offset := t.Offset(slotOffset(slot)); offset != 0 {
		t.Union(&inner, flatbuffers.UOffsetT(offset))
	}
	return inner
}

func tablesAt(t flatbuffers.Table, slot int) (tables []flatbuffers.Table) {
	offset := flatbuffers.UOffsetT(t.Offset(slotOffset(slot)))
	for i := 0; offset != 0 && i < min(t.VectorLen(offset), len(t.Bytes)); i++ {
		tables = append(tables, flatbuffers.Table{Bytes: t.Bytes, Pos: t.Indirect(t.Vector(offset) + flatbuffers.UOffsetT(4*i))})
	}
	return tables
}

// with returns the note for a file that has these columns too. The new message holds the old one whole and
// points into it, so the old columns keep even the types that s1q does not know.
func (a *arrowSchema) with(added []column) string {
	b := flatbuffers.NewBuilder(0)
	b.Prep(8, len(a.message.Bytes))
	for _, old := range slices.Backward(a.message.Bytes) {
		b.PlaceByte(old)
	}
	start := b.Offset() // which a builder counts from the end
	var fields []flatbuffers.UOffsetT
	for _, field := range tablesAt(a.schema, schemaFields) {
		fields = append(fields, start-field.Pos)
	}
	for _, c := range added {
		fields = append(fields, addArrowField(b, c))
	}
	list := addTables(b, fields)

	b.StartObject(schemaMetadata + 1)
	b.PrependUOffsetTSlot(schemaFields, list, 0)
	if metadata := tableAt(a.schema, schemaMetadata); metadata.Pos != 0 {
		b.PrependUOffsetTSlot(schemaMetadata, start-metadata.Pos, 0)
	}
	schema := b.EndObject()

	b.StartObject(messageHeader + 1)
	b.PrependInt16Slot(messageVersion, a.message.GetInt16Slot(slotOffset(messageVersion), 0), 0)
	b.PrependByteSlot(messageHeaderType, arrowSchemaHeader, 0)
	b.PrependUOffsetTSlot(messageHeader, schema, 0)
	b.Finish(b.EndObject())

	note := append(make([]byte, 8), b.FinishedBytes()...)
	flatbuffers.WriteUint32(note, arrowContinuation)
	flatbuffers.WriteUint32(note[4:], uint32(len(note)-8))
	return base64.StdEncoding.EncodeToString(note)
}

// addArrowField takes one of the kinds that answers have.
func addArrowField(b *flatbuffers.Builder, c column) flatbuffers.UOffsetT {
	const doublePrecision = 2
	name, none, number := b.CreateString(c.name), addTables(b, nil), byte(arrowText)
	b.StartObject(1)
	switch c.kind {
	case boolean:
		number = arrowBool
	case float:
		number = arrowFloat
		b.PrependInt16Slot(0, doublePrecision, 0)
	default:
	}
	ofType := b.EndObject()

	b.StartObject(children + 1)
	b.PrependUOffsetTSlot(fieldName, name, 0)
	b.PrependBoolSlot(fieldNullable, true, false)
	b.PrependByteSlot(fieldTypeNumber, number, 0)
	b.PrependUOffsetTSlot(fieldType, ofType, 0)
	b.PrependUOffsetTSlot(children, none, 0)
	return b.EndObject()
}

func addTables(b *flatbuffers.Builder, tables []flatbuffers.UOffsetT) flatbuffers.UOffsetT {
	b.StartVector(4, len(tables), 4)
	for _, table := range slices.Backward(tables) {
		b.PrependUOffsetT(table)
	}
	return b.EndVector(len(tables))
}
