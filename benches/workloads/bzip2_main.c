/* Compresses and restores as many kilobytes of text as the argument says. */
#include "bzlib.h"
#include "input.h"

void bz_internal_error(int code) { require(0, "an assertion of the library"); }

int main(int argc, char **argv) {
  unsigned size = amount(argc, argv) * 1000, length = size + size / 100 + 600, restored_size = size;
  char *text = make_text(size), *packed = allocate(length), *restored = allocate(size);
  require(BZ2_bzBuffToBuffCompress(packed, &length, text, size, 9, 0, 0) == BZ_OK, "compressing");
  require(BZ2_bzBuffToBuffDecompress(restored, &restored_size, packed, length, 0, 0) == BZ_OK, "decompressing");
  require(restored_size == size && memcmp(text, restored, size) == 0, "the round trip");
  printf("%u to %u, %08x\n", size, length, checksum(0, packed, length));
  return 0;
}
