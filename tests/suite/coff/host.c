/* What library.sir imports. It needs no C library. */

__declspec(dllexport) int host_value = 3;
__declspec(dllexport) int host_twice(int x) { return 2 * x; }
