"""The hot loops in ARMv7E-M. Codes are halfwords, so that SMLAD takes them two at a time."""

from tools.kernels.skeleton import Core

_UNROLLED_TILES = 64
_TWO_TILES_BYTES = 72
_TWO_ONES = "#0x10001"


def _two_tiles(first: int) -> str:
    # A halfword is 256 * odd + even + 128. It is multiplied whole, and the odd row's sum comes off afterwards.
    # Loads in a row take one cycle each. They are all wide, so that every pair of tiles has the same length.
    loads = [f"ldr.w r{2 + word}, [r0, #{8 * first + 4 * word}]" for word in range(4)]
    loads += [f"ldr.w r{6 + tile}, [r1, #{4 * (first + tile)}]" for tile in range(2)]
    products = [
        f"smlad {halfwords}, {word}, {codes}, {halfwords}; sxtb16 {word}, {word}, ror #8; "
        f"smlad {odd}, {word}, {codes}, {odd}"
        for words, codes in ((("r2", "r3"), "r6"), (("r4", "r5"), "r7"))
        for word, halfwords, odd in zip(words, ("r8", "r10"), ("r9", "r11"), strict=True)
    ]
    return "\n".join(loads + products)


def _rescale_two(first: str, second: str) -> str:
    def one(total: str, scales: str, bias: str) -> str:
        return f"""
            asr {total}, {total}, {scales}; asrs r1, {scales}, #16; mla {total}, {total}, r1, {bias}
            lsrs {scales}, #8; asr {total}, {total}, {scales}
        """

    return "ldm r0!, {r2-r5}" + one(first, "r2", "r3") + one(second, "r4", "r5")


# The levels r3-r6, less the centres in r11, go to r2. The two ones in lr add them to r8.
_STORE_FOUR = """
    pkhbt r3, r3, r4, lsl #16; ssub16 r3, r3, r11; smlad r8, r3, lr, r8
    pkhbt r5, r5, r6, lsl #16; ssub16 r5, r5, r11; smlad r8, r5, lr, r8
    stm r2!, {r3, r5}
"""


class CortexM4(Core):
    backend = "thumb_dsp"
    cpu = "cortex-m4"
    save_high = "push {r8-r11, lr}"
    restore_high = "pop {r8-r11, pc}"
    load_code = "ldrsh r3, [r2], #2"

    def inputs(self, counts: bool) -> str:
        check_range = "cmp r5, r4; sbc r9, r9, #0"
        count_steps = f"subs r4, r3, r4; {check_range}; qsub r4, r3, r6; asrs r4, r7"
        float_steps = f"""
            asr lr, r3, #31; eor lr, r3, lr, lsr #1  @ a key that sorts as the float does
            sub r4, lr, r4; {check_range}
            ubfx r4, r3, #23, #8; cmp r4, #255; beq not_finite
            uxtb r5, r7; subs r4, r5, r4; bic r4, r4, r4, asr #31  @ the shift
            bfi r11, r3, #5, #23  @ 29 bits of mantissa
            lsrs r4, r11, r4; adc r4, r4, #0; eor r4, r4, r3, asr #31; sub r4, r4, r3, asr #31; subs r4, r6
        """
        return f"""
            msr apsr_nzcvq, r3  @ saturation sets Q
            {"" if counts else "mov r11, #0x10000000"}
        1:  ldm r0!, {{r4-r7}}; ldm r1!, {{r3}}
            {count_steps if counts else float_steps}
            ssat r4, #16, r4; lsrs r7, #8; lsls r4, r7; ssat r4, #16, r4; asr r4, r4, r10; add r8, r4
            strh r4, [r2], #2; cmp r0, r12; bne 1b
            movs r3, #0; strh r3, [r2]
            mrs r3, apsr; ubfx r3, r3, #27, #1; lsls r3, #1; orr r3, r3, r9, lsr #31
        """

    def dense(self) -> str:
        # An odd number of tiles starts one early, on the 0 before the codes.
        return f"""
            mov r12, r2; add r2, r1, r3, lsl #1
            negs r3, r3; ubfx r3, r3, #1, #{_UNROLLED_TILES.bit_length() - 1}  @ tiles to skip
            sub r1, r1, r3, lsl #2; lsls r4, r3, #3
            str r1, [sp, #FROM]; str r2, [sp, #TO]; str r4, [sp, #REWIND]
            lsrs r3, #1; movs r2, #{_TWO_TILES_BYTES}; muls r3, r2, r3; bl first_group
        tiles:
            {"; ".join(_two_tiles(first) for first in range(0, _UNROLLED_TILES, 2))}
            add r0, r0, #{8 * _UNROLLED_TILES}; add r1, r1, #{4 * _UNROLLED_TILES}
            ldr r2, [sp, #TO]; ldr r6, [sp, #WIDE]; ldr r7, [sp, #END]
            cmp r1, r2; bne tiles
            sub r8, r8, r9, lsl #8; sub r10, r10, r11, lsl #8; cbnz r6, wide
            {_rescale_two("r8", "r9")}
            {_rescale_two("r10", "r11")}
            stm r12!, {{r8-r11}}; cmp r12, r7; beq next
        group:
            ldr r8, [sp, #EXCESS]; ldr r1, [sp, #FROM]; ldr r2, [sp, #REWIND]
            mov r10, r8; mov.w r9, #0; mov r11, r9; subs r0, r2; bx lr
        first_group:
            add lr, r3; b group  @ lr is where each group enters the tiles
        wide:
            add r8, r9, r8, asr #8; add r10, r11, r10, asr #8
            {_rescale_two("r8", "r10")}
            stm r12!, {{r8, r10}}
            cmp r12, r7; bne group; b next
        """

    def clamp(self) -> str:
        values = ("r3", "r4", "r5", "r6")
        signs = "; ".join(f"orrs r7, {value}" for value in values)
        floor = "; ".join(f"bic {value}, {value}, {value}, asr #31" for value in values)
        limit = "; ".join(f"cmp {value}, r10; itt hi; movhi {value}, r10; movhi r9, r1" for value in values)
        # Signs get a pass of their own, which ReLU skips.
        return f"""
            ldrh r10, [r0, #TOP]; ldrh r11, [r0, #CENTRE]; ldrb r3, [r0, #BELOW]
            orr r11, r11, r11, lsl #16; mov lr, {_TWO_ONES}; cbz r3, 3f
            mov r0, r1
        1:  ldm r0!, {{r3-r6}}; {signs}; cmp r0, r12; bne 1b
        3:  ldm r1!, {{r3-r6}}
            {floor}
            orr r0, r3, r4; orrs r0, r5; orrs r0, r6; cmp r0, r10; bls 2f
            {limit}
        2:  {_STORE_FOUR}
            cmp r1, r12; bne 3b
        """

    def table(self) -> str:
        return """
            ldrh r11, [r0, #SIZE]; lsl r11, r11, #11; sub r11, r11, #1; ldrb lr, [r0, #SHIFT]
        1:  ldm r1!, {r3}; orrs r7, r3; bic r3, r3, r3, asr #31
            sub r6, r3, r11; bic r6, r6, r6, asr #31; subs r3, r6  @ r6 is past the table's end
            lsr r6, r6, lr; lsrs r4, r3, #11; ubfx r3, r3, #0, #11
            ldr r4, [r10, r4, lsl #1]; uxth r5, r4; rsb r4, r5, r4, lsr #16; adds r6, r5
            muls r3, r4, r3; add r3, r3, #1024; add r3, r6, r3, asr #11
            ldrh r4, [r0, #TOP]; ldrh r5, [r0, #CENTRE]; cmp r3, r4; itt hi; movhi r3, r4; movhi r9, r1
            subs r3, r5; add r8, r3; strh r3, [r2], #2; cmp r1, r12; bne 1b
        """

    def s_curve(self) -> str:
        def pair(low: str, high: str) -> str:
            # One load, aligned or not, fetches both ends of a segment.
            return f"""
                usat {low}, #20, {low}; usat {high}, #20, {high}; lsrs r0, {low}, #11; lsrs r7, {high}, #11
                ldr r0, [r10, r0, lsl #1]; ldr r7, [r10, r7, lsl #1]
                {interpolate(low, "r0")}
                {interpolate(high, "r7")}
            """

        def interpolate(value: str, ends: str) -> str:
            # The top half becomes the rise. Only the low half of the result is kept.
            return f"""
                ubfx {value}, {value}, #0, #11; sub {ends}, {ends}, {ends}, lsl #16
                smlabt {value}, {value}, {ends}, r9; add {value}, {ends}, {value}, asr #11
            """

        return f"""
            ldrh r11, [r0, #CENTRE]; orr r11, r11, r11, lsl #16; mov lr, {_TWO_ONES}; mov r9, #1024
        1:  ldm r1!, {{r3-r6}}
            {pair("r3", "r4")}
            {pair("r5", "r6")}
            {_STORE_FOUR}
            cmp r1, r12; bne 1b
        """

    def reciprocal(self) -> str:
        return """
            clz r2, r0; rsb r2, r2, #12; lsrs r0, r2; adds r6, r2
            mov r2, #0x20000000; udiv r4, r2, r0; mls r2, r4, r0, r2; lsls r2, #10; udiv r5, r2, r0
        """

    def float_bits(self) -> str:
        return """
            and r5, r3, #0x80000000; eor r6, r3, r3, asr #31; subs r3, r6, r3, asr #31
            clz r6, r3; lsl r3, r3, r6; sub r4, r4, r6; add r5, r5, r4, lsl #23; add r5, r5, #0xF800000
            it ne; addne r3, r5, r3, lsr #8
        """
