/* Reads the calling thread's own Python frames, with or without the GIL. */
#ifndef NB_FRAMES_H
#define NB_FRAMES_H
#include <Python.h>
#include <stdbool.h>

typedef struct {
    const void *position;
    const PyCodeObject *code;
    int offset; /* of the running instruction, in bytes */
} nb_frame;

/* Steps from a zeroed frame to the innermost one, and from there outwards. False after the outermost. */
bool nb_next_frame(PyThreadState *thread, nb_frame *frame);
uint32_t nb_frame_line(const nb_frame *frame);

/* A later code object at the same address has another stamp, unless the stamp is 0. Watch first. */
void nb_watch_code_objects(void);
uint32_t nb_code_stamp(const PyCodeObject *code);

#endif
