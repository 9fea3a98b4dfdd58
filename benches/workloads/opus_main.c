/* Encodes and decodes as many seconds of sound as the argument says, as music and then as speech. */
#include "input.h"
#include "opus.h"

enum { RATE = 48000, FRAME = 960 };

static void round_trip(const int16_t *sound, int samples, int application, int signal, int bitrate) {
  OpusEncoder *encoder = opus_encoder_create(RATE, 2, application, NULL);
  OpusDecoder *decoder = opus_decoder_create(RATE, 2, NULL);
  require(encoder && decoder, "starting");
  opus_encoder_ctl(encoder, OPUS_SET_BITRATE(bitrate));
  opus_encoder_ctl(encoder, OPUS_SET_SIGNAL(signal));
  uint32_t bytes = 0, packets_sum = 0, sound_sum = 0;
  for (int at = 0; at + FRAME <= samples; at += FRAME) {
    static uint8_t packet[1500];
    static int16_t decoded[2 * FRAME];
    int length = opus_encode(encoder, sound + 2 * at, FRAME, packet, sizeof packet);
    require(length > 0, "encoding");
    require(opus_decode(decoder, packet, length, decoded, FRAME, 0) == FRAME, "decoding");
    bytes += length;
    packets_sum = checksum(packets_sum, packet, length);
    sound_sum = checksum(sound_sum, decoded, sizeof decoded);
  }
  printf("%d bits a second: %u bytes, %08x, %08x\n", bitrate, bytes, packets_sum, sound_sum);
}

int main(int argc, char **argv) {
  int samples = amount(argc, argv) * RATE;
  int16_t *sound = make_sound(samples);
  round_trip(sound, samples, OPUS_APPLICATION_AUDIO, OPUS_SIGNAL_MUSIC, 96000);
  round_trip(sound, samples, OPUS_APPLICATION_VOIP, OPUS_SIGNAL_VOICE, 20000);
  return 0;
}
