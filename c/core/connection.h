/* The sinks' one meeting with their tools. */
#ifndef NB_CONNECTION_H
#define NB_CONNECTION_H
#include "base/base.h"

/* Never under the lock. True on the one thread that has made the connection. Others may return before it has.
 */
bool nb_connect_sinks(void);
bool nb_are_sinks_connected(void);

#endif
