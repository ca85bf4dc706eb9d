# The reset ROM at 0x1000, where every hart starts. src/machine/rom.rs holds these instructions as words, and
# a test there checks them against this file.
#
# It enters the firmware with a0 = the hart's id, a1 = the device tree and a2 = OpenSBI's fw_dynamic_info.

	.option norvc
	.equ	FIRMWARE, 0x18
	.equ	DEVICE_TREE, 0x20
	.equ	DYNAMIC_INFO, 0x28

	auipc	t0, 0
	addi	a2, t0, DYNAMIC_INFO
	csrr	a0, mhartid
	ld	a1, DEVICE_TREE(t0)
	ld	t0, FIRMWARE(t0)
	jr	t0

# The board appends the two addresses and fw_dynamic_info here.
