package config

import (
	"slices"
)

// nearestWord also reports whether the word is so near as to be a slip.
func nearestWord(word string, valid []string) (nearest string, misspelt bool) {
	const longest = 64
	word = word[:min(len(word), longest)]
	nearest = slices.MinFunc(valid, func(a, b string) int { return distance(word, a) - distance(word, b) })
	return nearest, distance(word, nearest) <= min(2, (len(nearest)+1)/4)
}

// distance counts the insertions, deletions, changes and swaps that turn a into b.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				d[i][j] = 1 + min(d[i-2][j-2], d[i-1][j], d[i][j-1])
			default:
				d[i][j] = 1 + min(d[i-1][j-1], d[i-1][j], d[i][j-1])
			}
		}
	}
	return d[len(a)][len(b)]
}
