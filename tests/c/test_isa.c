// Choosing an instruction set. With an argument, also checks that it names the one chosen here.
#include "tiles.h"

static nnk_isa choose(const char *cap) {
  nnk_isa isa = NNK_ISA_COUNT;
  REQUIRE(nnk_isa_choose(&(nnk_env){sizeof(nnk_env), .isa = cap}, &isa, NULL) == NNK_OK,
          "a valid cap is refused");
  return isa;
}

int main(int argc, char **argv) {
  const char *best = nnk_isa_name(choose(NULL));
  REQUIRE(argc < 2 || !strcmp(best, argv[1]), "chose %s, not %s", best, argv[1]);
  for (nnk_isa cap = NNK_ISA_SCALAR; cap < NNK_ISA_COUNT; cap++) {
    nnk_isa chosen = choose(nnk_isa_name(cap));
    REQUIRE(nnk_isa_available(cap) ? chosen == cap : nnk_isa_available(chosen), "under %s",
            nnk_isa_name(cap));
  }

  setenv("NNKIT_ISA", "scalar", 1);
  REQUIRE(choose(NULL) == NNK_ISA_SCALAR, "NNKIT_ISA is ignored");
  REQUIRE(!strcmp(nnk_isa_name(choose(best)), best), "the option does not override NNKIT_ISA");

  nnk_isa isa = NNK_ISA_COUNT;
  nnk_diag diag = {0};
  setenv("NNKIT_ISA", "mmx", 1);
  REQUIRE(nnk_isa_choose(NULL, &isa, &diag) == NNK_BAD_INPUT && strstr(diag.message, "'mmx'"),
          "an unknown name gives '%s'", diag.message);
  return 0;
}
