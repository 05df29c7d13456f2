/* The function _native.survey_pages, which _native.pyi describes. */
#include "native.h"

#include "../resident/survey.h"

#define FROM_BUFFER(buffer) ((struct array){(buffer).buf, (size_t)(buffer).len})

static void run(struct survey *survey, struct reader *reader, int pagemap, const Py_buffer *given) {
    enum { AREAS, RECORDS, STARTS, SIZES };
    survey_cut_pieces(survey, FROM_BUFFER(given[AREAS]), FROM_BUFFER(given[RECORDS]));
    survey_count_pages(survey, pagemap);
    struct block_source source = {reader ? &reader->merge : NULL, FROM_BUFFER(given[STARTS]),
                                  FROM_BUFFER(given[SIZES])};
    if (source.starts.bytes != source.sizes.bytes) survey->error = EINVAL;
    if (reader) reader_lock(reader);
    survey_lay_blocks(survey, &source);
    if (reader) reader_unlock(reader);
}

PyObject *survey_pages(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct survey survey = {0};
    Py_buffer given[5];
    PyObject *reader;
    int pagemap, pins_what_is_below;
    if (!PyArg_ParseTuple(arguments, "ikOy*y*y*y*y*kbbkkp", &pagemap, &survey.deadline_ns, &reader,
                          &given[0], &given[1], &given[2], &given[3], &given[4],
                          &survey.classes.header, &survey.heaps[0], &survey.heaps[1],
                          &survey.young_stamp, &survey.zone_cells, &pins_what_is_below))
        return NULL;
    survey.classes.capacities = FROM_BUFFER(given[4]);
    survey.pins_what_is_below = pins_what_is_below;
    survey.zone_cells = survey.zone_cells ?: 1;
    struct reader *locked = PyObject_TypeCheck(reader, &reader_type) ? (void *)reader : NULL;
    PyThreadState *thread = PyEval_SaveThread();
    run(&survey, locked, pagemap, given);
    PyEval_RestoreThread(thread);
    for (size_t i = 0; i < sizeof given / sizeof *given; i++) PyBuffer_Release(&given[i]);
    errno = survey.error;
    PyObject *result =
        survey.error ? PyErr_SetFromErrno(PyExc_OSError)
                     : Py_BuildValue("y#y#y#y#", survey.places, (Py_ssize_t)sizeof survey.places,
                                     &survey.use, (Py_ssize_t)sizeof survey.use,
                                     AS_BYTES(survey.mapped_sites), AS_BYTES(survey.pinning_sites));
    survey_free(&survey);
    return result;
}
