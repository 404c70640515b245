package wire

import "fmt"

// Method is a class id in the high half and a method id in the low half, as on the wire.
type Method uint32

// Class is the method's class id.
func (m Method) Class() uint16 { return uint16(m >> 16) }

func (m Method) String() string { return fmt.Sprintf("%d.%d", m.Class(), uint16(m)) }

// The classes.
const (
	ClassConnection = 10
	ClassChannel    = 20
	ClassAccess     = 30
	ClassExchange   = 40
	ClassQueue      = 50
	ClassBasic      = 60
	ClassConfirm    = 85
	ClassTx         = 90
)

// The methods.
const (
	ConnectionStart          Method = ClassConnection<<16 | 10
	ConnectionStartOK        Method = ClassConnection<<16 | 11
	ConnectionTune           Method = ClassConnection<<16 | 30
	ConnectionTuneOK         Method = ClassConnection<<16 | 31
	ConnectionOpen           Method = ClassConnection<<16 | 40
	ConnectionOpenOK         Method = ClassConnection<<16 | 41
	ConnectionClose          Method = ClassConnection<<16 | 50
	ConnectionCloseOK        Method = ClassConnection<<16 | 51
	ConnectionBlocked        Method = ClassConnection<<16 | 60
	ConnectionUnblocked      Method = ClassConnection<<16 | 61
	ConnectionUpdateSecret   Method = ClassConnection<<16 | 70
	ConnectionUpdateSecretOK Method = ClassConnection<<16 | 71

	ChannelOpen    Method = ClassChannel<<16 | 10
	ChannelOpenOK  Method = ClassChannel<<16 | 11
	ChannelFlow    Method = ClassChannel<<16 | 20
	ChannelFlowOK  Method = ClassChannel<<16 | 21
	ChannelClose   Method = ClassChannel<<16 | 40
	ChannelCloseOK Method = ClassChannel<<16 | 41

	AccessRequest   Method = ClassAccess<<16 | 10
	AccessRequestOK Method = ClassAccess<<16 | 11

	ExchangeDeclare   Method = ClassExchange<<16 | 10
	ExchangeDeclareOK Method = ClassExchange<<16 | 11
	ExchangeDelete    Method = ClassExchange<<16 | 20
	ExchangeDeleteOK  Method = ClassExchange<<16 | 21
	ExchangeBind      Method = ClassExchange<<16 | 30
	ExchangeBindOK    Method = ClassExchange<<16 | 31
	ExchangeUnbind    Method = ClassExchange<<16 | 40
	ExchangeUnbindOK  Method = ClassExchange<<16 | 51

	QueueDeclare   Method = ClassQueue<<16 | 10
	QueueDeclareOK Method = ClassQueue<<16 | 11
	QueueBind      Method = ClassQueue<<16 | 20
	QueueBindOK    Method = ClassQueue<<16 | 21
	QueuePurge     Method = ClassQueue<<16 | 30
	QueuePurgeOK   Method = ClassQueue<<16 | 31
	QueueDelete    Method = ClassQueue<<16 | 40
	QueueDeleteOK  Method = ClassQueue<<16 | 41
	QueueUnbind    Method = ClassQueue<<16 | 50
	QueueUnbindOK  Method = ClassQueue<<16 | 51

	BasicQos          Method = ClassBasic<<16 | 10
	BasicQosOK        Method = ClassBasic<<16 | 11
	BasicConsume      Method = ClassBasic<<16 | 20
	BasicConsumeOK    Method = ClassBasic<<16 | 21
	BasicCancel       Method = ClassBasic<<16 | 30
	BasicCancelOK     Method = ClassBasic<<16 | 31
	BasicPublish      Method = ClassBasic<<16 | 40
	BasicReturn       Method = ClassBasic<<16 | 50
	BasicDeliver      Method = ClassBasic<<16 | 60
	BasicGet          Method = ClassBasic<<16 | 70
	BasicGetOK        Method = ClassBasic<<16 | 71
	BasicGetEmpty     Method = ClassBasic<<16 | 72
	BasicAck          Method = ClassBasic<<16 | 80
	BasicReject       Method = ClassBasic<<16 | 90
	BasicRecoverAsync Method = ClassBasic<<16 | 100
	BasicRecover      Method = ClassBasic<<16 | 110
	BasicRecoverOK    Method = ClassBasic<<16 | 111
	BasicNack         Method = ClassBasic<<16 | 120

	ConfirmSelect   Method = ClassConfirm<<16 | 10
	ConfirmSelectOK Method = ClassConfirm<<16 | 11

	TxSelect     Method = ClassTx<<16 | 10
	TxSelectOK   Method = ClassTx<<16 | 11
	TxCommit     Method = ClassTx<<16 | 20
	TxCommitOK   Method = ClassTx<<16 | 21
	TxRollback   Method = ClassTx<<16 | 30
	TxRollbackOK Method = ClassTx<<16 | 31
)
