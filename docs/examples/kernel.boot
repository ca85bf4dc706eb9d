# kernel.boot
machine -bios none -kernel kernel.elf
timeout 2s
fail-on "panic"
expect "^ready$"

test "counts"
  send counts
  expect "count 1"

test "calls the function"
  send counts
  reach counts

test "reports its status"
  send exit_3
  exits 3
