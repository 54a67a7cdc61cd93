package tokenizer

// The vocabulary spells each byte as a printable character: Latin-1's printable ones stand for
// themselves, and the other 68 bytes follow U+00FF in order.
var spelling, spelledByte = alphabet()

func alphabet() (spelling [256]rune, spelledByte [256 + 68]byte) {
	spare := rune(256)
	for b := range rune(256) {
		spelling[b] = b
		if b <= ' ' || 0x7F <= b && b <= 0xA0 || b == 0xAD {
			spelling[b] = spare
			spare++
		}
		spelledByte[spelling[b]] = byte(b)
	}
	return spelling, spelledByte
}

// appendUnspelled appends the bytes that a vocabulary entry stands for.
func appendUnspelled(raw []byte, token string) []byte {
	for _, r := range token {
		if int(r) < len(spelledByte) {
			raw = append(raw, spelledByte[r])
		}
	}
	return raw
}
