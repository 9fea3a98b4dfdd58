/* Compresses and restores as many kilobytes of text as the argument says, at four levels. */
#include "input.h"
#include "zstd.h"

int main(int argc, char **argv) {
  size_t size = amount(argc, argv) * 1000, room = ZSTD_compressBound(size);
  char *text = make_text(size), *packed = allocate(room), *restored = allocate(size);
  /* Each level has a different match finder. The slowest gets part of the text. */
  static const struct { int level, divisor; } runs[] = {{1, 1}, {3, 1}, {7, 1}, {16, 8}};
  for (int i = 0; i < 4; i++) {
    size_t part = size / runs[i].divisor, length = ZSTD_compress(packed, room, text, part, runs[i].level);
    require(!ZSTD_isError(length), "compressing");
    require(ZSTD_decompress(restored, size, packed, length) == part, "decompressing");
    require(memcmp(text, restored, part) == 0, "the round trip");
    printf("level %d: %zu to %zu, %08x\n", runs[i].level, part, length, checksum(0, packed, length));
  }
  return 0;
}
