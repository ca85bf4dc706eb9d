// Builds and drops binary trees on several goroutines, which keeps the allocator and the collector busy.
package main

import "fmt"

type tree struct{ left, right *tree }

func build(depth int) *tree {
	if depth == 0 {
		return nil
	}
	return &tree{build(depth - 1), build(depth - 1)}
}

func (t *tree) size() int {
	if t == nil {
		return 0
	}
	return 1 + t.left.size() + t.right.size()
}

func main() {
	const workers, trees = 4, 30
	sizes := make(chan int)
	for w := 0; w < workers; w++ {
		go func() {
			for i := 0; i < trees; i++ {
				sizes <- build(15).size()
			}
		}()
	}
	total := 0
	for i := 0; i < workers*trees; i++ {
		total += <-sizes
	}
	fmt.Println(total)
}
