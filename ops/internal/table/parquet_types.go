package table

import (
	"slices"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
)

// The library takes a 16-bit float for plain bytes, and a duration for an integer. These types put that right.

type float16Type struct{ parquet.Type }

func (float16Type) LogicalType() *format.LogicalType {
	return &format.LogicalType{Value: &format.Float16Type{}}
}

type durationType struct {
	parquet.Type
	unit time.Duration
}

// typedField is a field whose type, or that of a field under it, may be one of those.
type typedField struct {
	parquet.Field
	ofType parquet.Type
	fields []parquet.Field
}

func (f typedField) Type() parquet.Type      { return f.ofType }
func (f typedField) Fields() []parquet.Field { return f.fields }

// readTypes gives the file its fields.
func (p *parquetFile) readTypes(file *parquet.File) {
	var elements []format.SchemaElement // of the leaves
	for _, element := range file.Metadata().Schema {
		if element.Type.Valid {
			elements = append(elements, element)
		}
	}
	paths := file.Schema().Columns()
	note, _ := file.Lookup(arrowKey)
	if p.arrow = readArrowSchema(note, len(file.Metadata().Schema)); p.arrow != nil && len(p.arrow.units) != len(paths) {
		p.arrow = nil // a program that dropped or added a column has copied it
	}
	leaf := 0
	var typed func(fields []parquet.Field) []parquet.Field
	typed = func(fields []parquet.Field) (out []parquet.Field) {
		for _, field := range fields {
			if !field.Leaf() {
				out = append(out, typedField{field, field.Type(), typed(field.Fields())})
				continue
			}
			ofType := field.Type()
			if _, isHalf := elements[leaf].LogicalType.Value.(*format.Float16Type); isHalf {
				ofType, p.float16Paths = float16Type{ofType}, append(p.float16Paths, paths[leaf])
			} else if p.arrow != nil && p.arrow.units[leaf] != 0 && ofType.Kind() == parquet.Int64 {
				ofType = durationType{ofType, p.arrow.units[leaf]}
			}
			out, leaf = append(out, typedField{field, ofType, nil}), leaf+1
		}
		return out
	}
	p.fields = typed(file.Schema().Fields())
}

// sameTypes reports whether the rows of two files can be copied into one.
func sameTypes(a, b []parquet.Field) bool {
	unit := func(field parquet.Field) time.Duration {
		duration, _ := field.Type().(durationType)
		return duration.unit
	}
	return slices.EqualFunc(a, b, func(a, b parquet.Field) bool {
		return parquet.EqualNodes(a, b) && unit(a) == unit(b) && sameTypes(a.Fields(), b.Fields())
	})
}
