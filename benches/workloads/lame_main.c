/* Encodes as many seconds of sound as the argument says to MP3, at a constant bit rate and a variable one. */
#include "input.h"
#include "lame.h"

enum { RATE = 44100 };

static void encode(int16_t *sound, int samples, vbr_mode mode) {
  lame_t lame = lame_init();
  require(lame != NULL, "starting");
  lame_set_in_samplerate(lame, RATE);
  lame_set_VBR(lame, mode);
  lame_set_bWriteVbrTag(lame, 0);
  require(lame_init_params(lame) == 0, "the parameters");
  int room = samples + samples / 4 + 2 * 7200;
  uint8_t *mp3 = allocate(room);
  int length = lame_encode_buffer_interleaved(lame, sound, samples, mp3, room);
  require(length > 0, "encoding");
  int rest = lame_encode_flush(lame, mp3 + length, room - length);
  require(rest >= 0, "flushing");
  printf("mode %d: %d bytes, %08x\n", mode, length + rest, checksum(0, mp3, length + rest));
}

int main(int argc, char **argv) {
  int samples = amount(argc, argv) * RATE;
  int16_t *sound = make_sound(samples);
  encode(sound, samples, vbr_off);
  encode(sound, samples, vbr_default);
  return 0;
}
