package main

import (
	"math"
	"slices"
)

type quantity interface {
	~int | ~int64 | ~uint64 | ~float64
}

func median[T quantity](values []T) T {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// percentile returns the least value that the given percent of all do not exceed.
func percentile[T quantity](values []T, percent int) T {
	return slices.Sorted(slices.Values(values))[(len(values)*percent+99)/100-1]
}

// pairedRatio returns the geometric mean of a[i]/b[i], and twice its standard error.
// Measuring in pairs cancels a drift in the machine's speed.
func pairedRatio(a, b []float64) (ratio, margin float64) {
	var sum, squares float64
	for i := range a {
		x := math.Log(a[i] / b[i])
		sum, squares = sum+x, squares+x*x
	}
	n := float64(len(a))
	ratio = math.Exp(sum / n)
	return ratio, ratio * 2 * math.Sqrt(max(squares-sum*sum/n, 0)/(n-1)/n)
}
