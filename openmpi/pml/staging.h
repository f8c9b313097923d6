/* Room for a message that will be unpacked into a datatype with gaps. */
#ifndef SHMFIFO_PML_STAGING_H
#define SHMFIFO_PML_STAGING_H

#include "pml.h"

/* Gives a receive its `staged` room and sets its `size` to that room's. False if there is none. */
bool stage_receive(request *receive);
/* Unpacks what an ended receive got, according to its status, and frees its room. */
void unstage_receive(request *ended);

#endif
