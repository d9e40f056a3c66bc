from .numpy import Tracked as Tracked
