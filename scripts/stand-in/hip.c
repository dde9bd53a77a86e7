/* A stand-in for libamdhip64. AMD's own hiprtc asks it for the card and compiles for that. No kernel runs. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { INVALID = 1, OUT_OF_MEMORY = 2, NO_BINARY = 209 };
static const char *setting(const char *name, const char *otherwise) { return getenv(name) ?: otherwise; }
#define ARCHITECTURE setting("CARD_GFX", "gfx942")
#define TOTAL ((size_t)atol(setting("CARD_MIB", "196592")) << 20)
#define SUCCEEDS(name) int name() { return 0; }

static _Atomic long modules, launches, downloads;
static _Atomic size_t used;

__attribute__((destructor)) static void report(void) {
    fprintf(stderr, "stand-in: modules=%ld launches=%ld downloads=%ld\n", modules, launches, downloads);
}

SUCCEEDS(hipSetDevice) SUCCEEDS(hipSetDeviceFlags) SUCCEEDS(hipStreamSynchronize) SUCCEEDS(hipStreamWaitEvent)
SUCCEEDS(hipEventRecord) SUCCEEDS(hipEventSynchronize) SUCCEEDS(hipEventDestroy) SUCCEEDS(hipFreeHost)

int hipGetDevice(int *card) { *card = 0; return 0; }
int hipGetDeviceCount(int *cards) { *cards = 1; return 0; }
int hipMemGetInfo(size_t *free, size_t *total) { *free = (*total = TOTAL) - used; return 0; }
int hipStreamCreateWithFlags(void **stream, int flags) { *stream = malloc(1); return 0; }
int hipEventCreateWithFlags(void **event, int flags) { *event = (void *)1; return 0; }

/* The offsets are those of hipDeviceProp_tR0600, which ROCm 6 and 7 share. */
int hipGetDevicePropertiesR0600(char *properties, int card) {
    memset(properties, 0, 1472);
    snprintf(properties, 256, "%s", setting("CARD_NAME", "AMD Instinct MI300X"));
    snprintf(properties + 1160, 256, "%s", ARCHITECTURE);
    memcpy(properties + 288, (size_t[]){TOTAL, 65536}, 2 * sizeof(size_t));
    *(int *)(properties + 308) = ARCHITECTURE[3] == '9' ? 64 : 32;
    memcpy(properties + 320, (int[]){1024, 1024, 1024, 1024, INT32_MAX, 65535, 65535}, 7 * sizeof(int));
    *(size_t *)(properties + 368) = 256;
    return 0;
}

int hipHostMalloc(void **at, size_t bytes, int flags) {
    *at = mmap(0, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return *at == MAP_FAILED ? OUT_OF_MEMORY : 0;
}

/* A block's size is kept in a page before it. HELD_MIB is what other programs have taken. */
int hipMallocAsync(char **at, size_t bytes, void *stream) {
    size_t held = (size_t)atol(setting("HELD_MIB", "0")) << 20;
    if (held + used + bytes > TOTAL || hipHostMalloc((void **)at, bytes + 4096, 0)) return OUT_OF_MEMORY;
    used += *(size_t *)*at = bytes;
    *at += 4096;
    return 0;
}

int hipFreeAsync(char *at, void *stream) {
    size_t bytes = *(size_t *)(at - 4096);
    used -= bytes;
    return munmap(at - 4096, bytes + 4097);
}

int hipMemcpyHtoDAsync(void *to, void *from, size_t bytes, void *stream) { memcpy(to, from, bytes); return 0; }

int hipMemcpyDtoHAsync(void *to, void *from, size_t bytes, void *stream) {
    /* Opening a device checks one kernel's three numbers. */
    static const float expected[] = {2, 5, 10};
    memcpy(to, !downloads++ && bytes == sizeof expected ? expected : from, bytes);
    return 0;
}

int hipMemcpy2DAsync(char *to, size_t to_pitch, char *from, size_t from_pitch, size_t width, size_t height) {
    for (size_t row = 0; row < height; row++) memcpy(to + row * to_pitch, from + row * from_pitch, width);
    return 0;
}

/* It takes only an ELF file for AMD's GPUs. */
int hipModuleLoadData(void **module, const unsigned char *code) {
    if (memcmp(code, "\177ELF", 4) || code[18] != 224) return NO_BINARY;
    modules++;
    *module = (void *)1;
    return 0;
}

int hipModuleGetFunction(void **function, void *module, char *name) { *function = module; return 0; }

int hipModuleLaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height,
                          unsigned depth, unsigned shared) {
    launches++;
    return !x || !y || !z || width * height * depth > 1024 || shared > 65536 ? INVALID : 0;
}
