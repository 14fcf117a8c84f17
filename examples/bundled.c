// Two kernels in C, for the files of `lastbit export` in bfloat16:
//     ./bundled rms_norm inputs.bin.json < inputs.bin > outputs.bin
// With -DFAULTY the norm has the wrong eps, and the quantiser rounds its logarithm.
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static float *read_bfloat16(size_t count) {
    float *values = malloc(count * sizeof(float));
    for (size_t i = 0; i < count; i++) {
        uint16_t half;
        if (fread(&half, 2, 1, stdin) != 1) exit(1);
        uint32_t bits = (uint32_t)half << 16;
        memcpy(values + i, &bits, 4);
    }
    return values;
}

static void write_bfloat16(float value) {
    uint32_t bits;
    memcpy(&bits, &value, 4);
    uint16_t half = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    fwrite(&half, 2, 1, stdout);
}

static void rms_norm(const float *x, size_t rows, size_t cols) {
#ifdef FAULTY
    const float eps = 1e-5f;
#else
    const float eps = 1e-6f;
#endif
    float *weight = read_bfloat16(cols);
    for (const float *row = x; row < x + rows * cols; row += cols) {
        float sum = 0;
        for (size_t j = 0; j < cols; j++) sum += row[j] * row[j];
        float factor = 1 / sqrtf(sum / cols + eps);
        for (size_t j = 0; j < cols; j++) write_bfloat16(row[j] * factor * weight[j]);
    }
    free(weight);
}

// The code of the nearest float4. A tie goes to the even code.
static int float4(float value) {
    static const float ties[] = {0.25f, 0.75f, 1.25f, 1.75f, 2.5f, 3.5f, 5};
    int code = 0;
    while (code < 7 && (code % 2 ? fabsf(value) >= ties[code] : fabsf(value) > ties[code])) code++;
    return code | (value < 0) << 3;
}

// All the values, a byte for each; then all the scales.
static void quantize_mxfp4(const float *x, size_t rows, size_t cols) {
    size_t blocks = rows * cols / 32;
    uint8_t *scales = malloc(blocks);
    for (size_t b = 0; b < blocks; b++, x += 32) {
        float amax = 0x1p-125f;
        for (int j = 0; j < 32; j++) amax = fmaxf(amax, fabsf(x[j]));
#ifdef FAULTY
        int exponent = lrintf(log2f(amax)) - 2;
#else
        int exponent = ilogbf(amax) - 2;
#endif
        scales[b] = exponent + 127;
        for (int j = 0; j < 32; j++) putchar(float4(ldexpf(x[j], -exponent)));
    }
    fwrite(scales, 1, blocks, stdout);
    free(scales);
}

int main(int argc, char **argv) {
    static char manifest[1 << 20];
    FILE *file = argc == 3 ? fopen(argv[2], "r") : NULL;
    if (!file || !fread(manifest, 1, sizeof manifest - 1, file)) return 2;
    // Each call's first array is x, or x_0, x_1 and so on, and its shape gives the sizes.
    for (char *at = manifest; (at = strstr(at, "\"name\":\"x")); at++) {
        size_t rows, cols;
        if (sscanf(strstr(at, "\"shape\""), "\"shape\":[%zu,%zu]", &rows, &cols) != 2) return 2;
        float *x = read_bfloat16(rows * cols);
        (strcmp(argv[1], "rms_norm") ? quantize_mxfp4 : rms_norm)(x, rows, cols);
        free(x);
    }
}
