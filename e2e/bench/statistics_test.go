package main

import (
	"math"
	"testing"
)

func TestThe95thPercentileOfTwentyIsTheSecondWorst(t *testing.T) {
	var values []int
	for i := range 20 {
		values = append(values, 20-i)
	}
	if got := percentile(values, 95); got != 19 {
		t.Errorf("of 1 to 20: %d", got)
	}
	if got := percentile(values[:5], 95); got != 20 {
		t.Errorf("of 16 to 20: %d", got)
	}
}

func TestPairsCancelADrift(t *testing.T) {
	if ratio, margin := pairedRatio([]float64{9, 18, 90}, []float64{10, 20, 100}); math.Abs(ratio-0.9) > 1e-9 || !(margin < 1e-6) {
		t.Errorf("%v ± %v, not 0.9 exactly", ratio, margin)
	}
	if ratio, margin := pairedRatio([]float64{math.E, 1}, []float64{1, math.E}); ratio != 1 || math.Abs(margin-2) > 1e-9 {
		t.Errorf("%v ± %v, not 1 ± 2", ratio, margin)
	}
}
