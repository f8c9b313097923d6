/* The Python frames of the current thread, if the program is an interpreter. */
#pragma once

#include "names.h"

/* Adds a line for each frame, such as "step at solver.py:12", starting with the innermost. One thread at a time may call it. */
void append_python_frames(text to);
