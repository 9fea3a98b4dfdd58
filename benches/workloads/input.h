/* Generated text and sound, the same on every machine, and a checksum for what is made of them. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void require(int holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "failed: %s\n", what);
  exit(1);
}

/* The first argument, which says how much work to do. */
static int amount(int argc, char **argv) {
  require(argc == 2 && atoi(argv[1]) > 0, "the one argument is a positive number");
  return atoi(argv[1]);
}

static void *allocate(size_t size) {
  void *block = calloc(size, 1);
  require(block != NULL, "allocating");
  return block;
}

/* A number below `limit`, by xorshift. */
static uint32_t below(uint32_t limit) {
  static uint32_t state = 2463534242;
  state ^= state << 13;
  state ^= state >> 17;
  state ^= state << 5;
  return (uint64_t)state * limit >> 32;
}

/* FNV-1a, going on from `sum`. */
static uint32_t checksum(uint32_t sum, const void *bytes, size_t size) {
  for (size_t i = 0; i < size; i++) sum = (sum ^ ((const uint8_t *)bytes)[i]) * 16777619;
  return sum;
}

/* Lines of made-up words. A few words are common, and each has one that often follows it. */
static char *make_text(size_t size) {
  enum { WORDS = 8192, LONGEST = 12 };
  static char words[WORDS][LONGEST];
  for (int i = 0; i < WORDS; i++)
    for (int length = 2 + below(LONGEST - 2); length--;)
      words[i][length] = "etaoinshrdlcumwfgypbvkjxqz"[below(below(26) + 1)];
  char *text = allocate(size + LONGEST);
  for (size_t at = 0, word = 0; at < size;) {
    word = below(3) ? below(below(below(WORDS) + 1) + 1) : (word * 31 + 7) % WORDS;
    for (const char *letter = words[word]; *letter;) text[at++] = *letter++;
    text[at++] = below(12) ? ' ' : '\n';
  }
  return text;
}

/* Interleaved stereo: four plucked strings, by Karplus and Strong's method, over faint noise. */
static int16_t *make_sound(int samples) {
  enum { STRINGS = 4, LONGEST = 512, BEAT = 6000 };
  static int strings[STRINGS][LONGEST];
  int lengths[STRINGS] = {1, 1, 1, 1}, places[STRINGS] = {0};
  int16_t *sound = allocate(samples * 2 * sizeof *sound);
  for (int at = 0; at < samples; at++) {
    if (at % BEAT == 0) {
      int plucked = at / BEAT % STRINGS;
      lengths[plucked] = 60 + below(LONGEST - 60);
      places[plucked] = 0;
      for (int i = 0; i < lengths[plucked]; i++) strings[plucked][i] = (int)below(14000) - 7000;
    }
    int left = below(64), right = below(64);
    for (int s = 0; s < STRINGS; s++) {
      int *here = &strings[s][places[s]];
      places[s] = places[s] + 1 == lengths[s] ? 0 : places[s] + 1;
      *here = (*here + strings[s][places[s]]) / 2;
      left += *here * (s + 1) / STRINGS;
      right += *here * (STRINGS - s) / STRINGS;
    }
    sound[2 * at] = left;
    sound[2 * at + 1] = right;
  }
  return sound;
}
