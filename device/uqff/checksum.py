"""CRC-32, for firmware whose binascii has none."""


def crc32(data: memoryview, value: int = 0) -> int:
    # In halves, because integers past 30 bits live on the heap.
    high, low = (value >> 16) ^ 0xFFFF, (value & 0xFFFF) ^ 0xFFFF
    for byte in data:
        low ^= byte
        for _ in range(8):
            carry = -(low & 1)
            low = (low >> 1 | (high & 1) << 15) ^ (carry & 0x8320)
            high = high >> 1 ^ (carry & 0xEDB8)
    return (high ^ 0xFFFF) << 16 | (low ^ 0xFFFF)
