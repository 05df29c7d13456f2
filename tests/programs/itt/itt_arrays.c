/* A library that passes Python's arrays through Intel's static part. */
#include <ittnotify.h>

int save(void *data, int rank, const int *dimensions, int type, const char *path, int order) {
    return __itt_av_save(data, rank, dimensions, type, path, order);
}
