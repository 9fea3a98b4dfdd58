/* Drops boxes and balls into a bin, for as many steps as the argument says. */
#include "box2d/box2d.h"
#include "input.h"

enum { BODIES = 600, COLUMNS = 20 };

int main(int argc, char **argv) {
  b2WorldDef world_def = b2DefaultWorldDef();
  b2WorldId world = b2CreateWorld(&world_def);
  b2ShapeDef shape = b2DefaultShapeDef();
  b2BodyDef body = b2DefaultBodyDef();

  b2BodyId bin = b2CreateBody(world, &body);
  b2Polygon walls[] = {b2MakeOffsetBox(17, 1, (b2Vec2){0, -1}, b2Rot_identity),
                       b2MakeOffsetBox(1, 40, (b2Vec2){-16, 40}, b2Rot_identity),
                       b2MakeOffsetBox(1, 40, (b2Vec2){16, 40}, b2Rot_identity)};
  for (int i = 0; i < 3; i++) b2CreatePolygonShape(bin, &shape, &walls[i]);

  static b2BodyId bodies[BODIES];
  body.type = b2_dynamicBody;
  for (int i = 0; i < BODIES; i++) {
    body.position.x = 1.4f * (i % COLUMNS) - 13.5f + 0.01f * below(30);
    body.position.y = 1.2f * (i / COLUMNS) + 1;
    bodies[i] = b2CreateBody(world, &body);
    float size = 0.3f + 0.01f * below(25);
    b2Polygon box = b2MakeBox(size, 0.4f);
    b2Circle ball = {.radius = size};
    if (below(3)) b2CreatePolygonShape(bodies[i], &shape, &box);
    else b2CreateCircleShape(bodies[i], &shape, &ball);
  }

  for (int steps = amount(argc, argv); steps--;) b2World_Step(world, 1.0f / 60, 4);

  uint32_t sum = 0;
  float height = 0;
  for (int i = 0; i < BODIES; i++) {
    b2Pos position = b2Body_GetPosition(bodies[i]);
    sum = checksum(sum, &position, sizeof position);
    height += position.y / BODIES;
  }
  printf("mean height %.3f, %08x\n", height, sum);
  return 0;
}
