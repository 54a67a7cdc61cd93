package configs

import "testing"

func TestTemperatures(t *testing.T) {
	for text, want := range map[string]Temperatures{
		"checkpoint": {}, "2.5": {2.5, 2.5, 2.5}, "score=3, noul = 0.05": {0, 0.05, 3},
	} {
		var got, again Temperatures
		if err := got.Set(text); err != nil || got != want || again.Set(got.String()) != nil || again != want {
			t.Errorf("%q gave %v, %v, and then %v", text, got, err, again)
		}
	}
	for _, text := range []string{"0", "-1", "nan", "inf", "2,5", "2,noul=3", "bool=2", "noul=", "noul=1,noul=2"} {
		if err := new(Temperatures).Set(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
