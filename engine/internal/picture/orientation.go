package picture

import (
	"bytes"
	"encoding/binary"
)

// exifMarker starts the EXIF of a JPEG. Some writers put it in other formats too.
const exifMarker = "Exif\x00\x00"

// orientation says how stored pixels must move to be upright. The mirrors are of the stored axes.
type orientation struct{ mirrorAcross, mirrorDown, transpose bool }

// orientations go by EXIF's number. 1, and any other, leaves the pixels as they are.
var orientations = map[uint16]orientation{
	2: {mirrorAcross: true},
	3: {mirrorAcross: true, mirrorDown: true},
	4: {mirrorDown: true},
	5: {transpose: true},
	6: {transpose: true, mirrorDown: true},
	7: {transpose: true, mirrorAcross: true, mirrorDown: true},
	8: {transpose: true, mirrorAcross: true},
}

// readOrientation looks in the first directory of EXIF data. Like a viewer, it takes damaged
// data for none. Only EXIF is read, though Pillow also looks in XMP and in a PNG's text chunks.
func readOrientation(exif []byte) orientation {
	const headerBytes, entryBytes = 8, 12 // an entry is a tag, a type, a count and a value
	const orientationTag, typeLong = 0x0112, 4
	exif = bytes.TrimPrefix(exif, []byte(exifMarker))
	if len(exif) < headerBytes {
		return orientation{}
	}
	order := map[string]binary.ByteOrder{"II*\x00": binary.LittleEndian, "MM\x00*": binary.BigEndian}[string(exif[:4])]
	if order == nil || int64(order.Uint32(exif[4:])) > int64(len(exif)-2) {
		return orientation{}
	}
	directory := exif[order.Uint32(exif[4:]):]
	count, entry := order.Uint16(directory), directory[2:]
	for ; count > 0 && len(entry) >= entryBytes; count, entry = count-1, entry[entryBytes:] {
		if order.Uint16(entry) != orientationTag {
			continue
		}
		if order.Uint16(entry[2:]) == typeLong {
			return orientations[uint16(order.Uint32(entry[8:]))]
		}
		return orientations[order.Uint16(entry[8:])]
	}
	return orientation{}
}

func (o orientation) uprightSize(width, height int) (uprightWidth, uprightHeight int) {
	if o.transpose {
		return height, width
	}
	return width, height
}

func (o orientation) upright(stored raster) raster {
	if o == (orientation{}) {
		return stored
	}
	// The first upright pixel is at corner, and its neighbours are across and down bytes from it.
	corner, across, down := 0, channels, stored.stride()
	if o.mirrorAcross {
		corner, across = corner+(stored.width-1)*across, -across
	}
	if o.mirrorDown {
		corner, down = corner+(stored.height-1)*down, -down
	}
	if o.transpose {
		across, down = down, across
	}
	return newRaster(o.uprightSize(stored.width, stored.height)).fill(func(row []byte, y int) {
		for from := corner + y*down; len(row) > 0; row, from = row[channels:], from+across {
			*(*[channels]byte)(row) = [channels]byte(stored.pixels[from:])
		}
	})
}
