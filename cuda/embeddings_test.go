//go:build cgo && linux

package cuda

import "testing"

func TestEmbeddingsOnTheHostChangeNoBit(t *testing.T) {
	onHost, onCard := loadSmall(t, Options{HostEmbeddings: true}), loadSmall(t, Options{})
	requireEqualLogits(t, onHost.equalSizedPasses(), onCard.equalSizedPasses())
	config := onCard.source.Config
	if saved := onCard.Stats().UsedBytes - onHost.Stats().UsedBytes; saved != int64(config.Vocabulary*config.Hidden*bf16Bytes) {
		t.Errorf("%d bytes of the card were saved", saved)
	}
}

func TestEmbeddingsOnTheHostAreRoundedFromFP32(t *testing.T) {
	must(t, openGPU(t, Options{HostEmbeddings: true}).tryKernel())
}
