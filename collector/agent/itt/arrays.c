/* __itt_av_save: an array as CSV or as a grey BMP. It needs no session and no daemon. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "calls.h"
#include "draft_file.h"

/* ITT's numbers for the types of elements. 0 to 7 are integers of 1, 2, 4 and 8 bytes, each first
 * signed and then unsigned. */
enum element_type { FIRST_TYPE = 0, LAST_INTEGER = 7, TYPE_FLOAT, TYPE_DOUBLE };

/* An array of any rank, seen as a table: its last dimension is the columns, and all the others
 * together are the rows. */
struct array {
    const char *data;
    const int *dimensions;
    int rank, type;
    bool by_column;
    size_t rows, columns;
};

static size_t element_size(int type) {
    return type <= LAST_INTEGER ? 1u << type / 2
           : type == TYPE_FLOAT ? sizeof(float)
                                : sizeof(double);
}

/* Sets `rows` and `columns`. Returns false if the dimensions are impossible. */
static bool measure(struct array *array) {
    size_t bytes = element_size(array->type);
    for (int i = 0; i < array->rank; i++)
        if (array->dimensions[i] <= 0 ||
            __builtin_mul_overflow(bytes, (size_t)array->dimensions[i], &bytes))
            return false;
    array->columns = array->rank == 1 ? 1 : (size_t)array->dimensions[array->rank - 1];
    array->rows = bytes / element_size(array->type) / array->columns;
    return bytes <= PTRDIFF_MAX;
}

/* The index of a row's first element in memory. In column-major order the first dimension varies
 * fastest, so the row's indices are combined in reverse. */
static size_t row_start(const struct array *array, size_t row) {
    if (array->rank == 1) return row;
    if (!array->by_column) return row * array->columns;
    size_t start = 0;
    for (int i = array->rank - 2; i >= 0; i--) {
        size_t length = (size_t)array->dimensions[i];
        start = start * length + row % length;
        row /= length;
    }
    return start;
}

/* Reads one element, which need not be aligned. A long double holds every type exactly. */
static long double element(const struct array *array, size_t start, size_t column) {
    size_t size = element_size(array->type);
    union {
        uint64_t bits;
        float single;
        double twice;
    } value = {0};
    memcpy(&value, array->data + (start + column * (array->by_column ? array->rows : 1)) * size,
           size);
    if (array->type > LAST_INTEGER) return array->type == TYPE_FLOAT ? value.single : value.twice;
    unsigned spare_bits = 64 - 8 * (unsigned)size;
    if (array->type % 2) return value.bits;
    return (int64_t)(value.bits << spare_bits) >> spare_bits;
}

static char *append_integer(char *out, long double value) {
    if (value < 0) *out++ = '-';
    return append_number(out, (uint64_t)(value < 0 ? -value : value), 10, 1);
}

/* A float is written as the double that it equals, so that it reads back as either. */
static char *append_real(char *out, double value) {
    char local[48];
    if (isnan(value)) return stpcpy(out, "nan");
    snprintf(local, sizeof local, "%.15g", value);
    if (strtod(local, NULL) != value) snprintf(local, sizeof local, "%.17g", value);
    /* Any other bytes are the locale's decimal point, which a CSV file must spell as a dot. */
    for (const char *at = local; *at; at++)
        if (strchr("0123456789+-einf", *at))
            *out++ = *at;
        else if (out[-1] != '.')
            *out++ = '.';
    return out;
}

static void write_csv(struct draft_file *file, const struct array *array) {
    for (size_t row = 0; row < array->rows && !file->failed; row++)
        for (size_t column = 0, start = row_start(array, row); column < array->columns; column++) {
            long double value = element(array, start, column);
            char text[64], *end = array->type <= LAST_INTEGER ? append_integer(text, value)
                                                              : append_real(text, (double)value);
            *end++ = column + 1 < array->columns ? ',' : '\n';
            draft_write(file, text, (size_t)(end - text));
        }
}

enum { GREYS = 256, BMP_HEADERS = 14 + 40, BMP_PIXELS_AT = BMP_HEADERS + 4 * GREYS };

static size_t bmp_size(const struct array *array) {
    return BMP_PIXELS_AT + array->rows * round_up(array->columns, 4);
}

static void write_bmp_headers(struct draft_file *file, const struct array *array) {
    const uint32_t size = (uint32_t)bmp_size(array), one_plane_of_8_bits = 1 | 8 << 16,
                   dots_a_metre = 2835;
    const uint32_t file_header[] = {size, 0, BMP_PIXELS_AT};
    const uint32_t image_header[] = {40,
                                     (uint32_t)array->columns,
                                     (uint32_t)array->rows,
                                     one_plane_of_8_bits,
                                     0,
                                     size - BMP_PIXELS_AT,
                                     dots_a_metre,
                                     dots_a_metre,
                                     GREYS,
                                     0};
    draft_write(file, "BM", 2);
    draft_write(file, file_header, sizeof file_header);
    draft_write(file, image_header, sizeof image_header);
    for (uint32_t grey = 0; grey < GREYS; grey++)
        draft_write(file, &(uint32_t){grey * 0x010101}, 4);
}

static uint8_t grey_of(long double value, long double least, long double greatest) {
    if (isinf(value)) return value > 0 ? GREYS - 1 : 0;
    if (isnan(value) || least == greatest) return 0;
    return (uint8_t)((value - least) / (greatest - least) * (GREYS - 1) + 0.5L);
}

static void write_bmp(struct draft_file *file, const struct array *array) {
    long double least = INFINITY, greatest = -INFINITY;
    for (size_t i = 0; i < array->rows * array->columns; i++) {
        long double value = element(array, i, 0);
        if (isfinite(value) && value < least) least = value;
        if (isfinite(value) && value > greatest) greatest = value;
    }
    write_bmp_headers(file, array);
    /* A BMP begins with its bottom row. */
    for (size_t row = array->rows; row-- && !file->failed;)
        for (size_t column = 0, start = row_start(array, row); column < round_up(array->columns, 4);
             column++) {
            uint8_t grey = column < array->columns
                               ? grey_of(element(array, start, column), least, greatest)
                               : 0;
            draft_write(file, &grey, 1);
        }
}

/* Ignores letter case. strcasecmp would depend on the program's locale. */
static bool has_extension(const char *path, const char lower_case[3]) {
    const char *dot = strrchr(path, '.');
    if (!dot || strlen(dot + 1) != 3) return false;
    for (int i = 0; i < 3; i++)
        if ((dot[1 + i] | 0x20) != lower_case[i]) return false;
    return true;
}

int itt_av_save(const void *data, int rank, const int *dimensions, int type, const char *path,
                int by_column) {
    struct array array = {data, dimensions, rank, type, by_column != 0, 0, 0};
    if (!data || !dimensions || !path || rank < 1 || type < FIRST_TYPE || type > TYPE_DOUBLE ||
        !measure(&array))
        return -1;
    bool is_bmp = has_extension(path, "bmp") && rank == 2 && bmp_size(&array) <= INT32_MAX;
    struct draft_file *file = is_bmp || has_extension(path, "csv") ? draft_open(path) : NULL;
    if (!file) return -1;
    int saved = errno;
    (is_bmp ? write_bmp : write_csv)(file, &array);
    errno = saved;
    return draft_finish(file) ? 0 : -1;
}
