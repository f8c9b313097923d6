/* Keeping a freed communicator alive for its requests.
 *
 * Each request holds a reference to its communicator, which is enough for all but one kind. Open MPI
 * gives an intercommunicator whose id is below its parent's a spare reference and a flag. While that
 * flag is set, MPI_Comm_free calls itself again until the communicator is gone, and so uses up the
 * requests' references too.
 *
 * Each of those calls reads the flag and then deletes the attributes. So an attribute of ours clears
 * the flag as it is deleted: the second call drops the spare reference, and there is no third. */
#include "communicator.h"

static int clear_flag(MPI_Comm comm, int key, void *value, void *extra) {
    (void)key, (void)value, (void)extra;
    comm->c_flags &= ~OMPI_COMM_EXTRA_RETAIN;
    return MPI_SUCCESS;
}

int protect_references(ompi_communicator_t *comm) {
    /* The flag is set later than this, so every intercommunicator gets the attribute. */
    if (!OMPI_COMM_IS_INTER(comm)) return OMPI_SUCCESS;
    int key;
    if (PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, clear_flag, &key, NULL) != MPI_SUCCESS)
        return OMPI_ERR_OUT_OF_RESOURCE;
    int error = PMPI_Comm_set_attr(comm, key, NULL);
    /* The key lasts as long as its attribute. */
    PMPI_Comm_free_keyval(&key);
    return error == MPI_SUCCESS ? OMPI_SUCCESS : OMPI_ERR_OUT_OF_RESOURCE;
}
